"""The trigger for NumPy regions: when one has cost enough that tracing it will pay.

It loads before the script, so it imports neither NumPy nor JAX.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import thread_time
from typing import TYPE_CHECKING, Any

from xla_launch.backend.server import SERVER, ServerUnavailable
from xla_launch.genuine.lookups import replaced_dependency
from xla_launch.metrics.events import Reason, Refusal, RegionRecord
from xla_launch.runtime.policy import cost_model
from xla_launch.runtime.policy.budget import BUDGET, EXCLUDED, overhead, plain_clock
from xla_launch.runtime.policy.reporting import Reporter, report_refusal
from xla_launch.runtime.policy.visits import Visit
from xla_launch.runtime.process.background import BACKGROUND

if TYPE_CHECKING:
    from xla_launch.runtime.session import Session


class RegionPolicy(Reporter):
    """Decides when one region is traced, and keeps its profile from run to run.

    The front end tells it what has happened through its methods. Only the policy writes its fields.
    """

    # The traces of all regions. After the first, the tracer has been imported.
    all_traces = 0
    _has_started_server = False

    def __init__(self, session: Session, record: RegionRecord, identity: Callable[[], str]) -> None:
        super().__init__(session, record)
        self.session, self._identity = session, identity
        # For the iterations that Python runs between launches.
        self.side_exit_record = replace(record, kind=f"side exits of the {record.kind}")
        self.always = session.settings.compile == "always"
        # The plain time that no specialization matched: since the last trace, and before it.
        self.unmatched_seconds = self.seconds_before_trace = 0.0
        # A trace is useful once it has led to a launch. Each other one doubles the wait for more.
        self.traces = self.useful_traces = 0
        self._is_trace_due = self._has_refused_for_now = False
        # The CPU time that the next trace may take, and the time to come that it waits for.
        self._trace_seconds, self._least_future = inf, 0.0
        # False after a refusal. While it is true, the regions inside this one wait for it.
        self.may_launch = True
        # The share of its time that the graph last compiled for it should save.
        self.expected_gain = 0.0
        # The time of guards that led to no launch, less what the region has earned for them.
        self.guard_debt = -cost_model.OPENING_GUARD_SECONDS
        # The inputs that its latest general trace takes as varying, in the front end's own form.
        self.varying: dict[str, Any] | None = None
        self._profile: dict[str, Any] | None = None

    @property
    def profile(self) -> dict[str, Any]:
        """What an earlier run saved: that compiling `pays` with `options`, or is `fruitless`."""
        if self._profile is None:
            with overhead():
                self._profile = self.session.profiles.get(self._identity()) or {}
        return self._profile

    @property
    def varied_last_time(self) -> dict[str, Any] | None:
        """What `varying` was when compiling paid in an earlier run."""
        return None if self.always else self.profile.get("varying")

    def generalized(self, varying: dict[str, Any]) -> None:
        self.varying = varying

    def save_profile(self, profile: dict[str, Any]) -> None:
        if profile != self.profile:
            self._profile = profile
            with overhead():
                self.session.profiles.put(self._identity(), profile)

    def save_win(self, options: dict[str, Any] | None) -> None:
        """Have the next run compile the region at once, with these options if they are the best."""
        self.save_profile({"pays": True, "options": options, "varying": self.varying})

    @property
    def is_hot(self) -> bool:
        """Whether the time so far would justify a trace, with no estimate of the time to come."""
        return self.always or self.unmatched_seconds > cost_model.FIRST_TRACE_SECONDS

    def may_need_numpy(self, visit: Visit) -> bool:
        """Whether enough time is to come that a trace could repay importing NumPy too."""
        if self.always or self.unmatched_seconds < cost_model.MIN_OBSERVED_SECONDS:
            return self.always
        future = visit.future_seconds(self.unmatched_seconds)
        if future > cost_model.FIRST_TRACE_WITHOUT_NUMPY_SECONDS:
            return True
        is_warm = future > cost_model.TRACE_SECONDS and not replaced_dependency()
        return is_warm and bool(self.profile.get("pays"))

    def can_afford_numpy_in_vain(self, visit: Visit) -> bool:
        future = visit.future_seconds(self.unmatched_seconds)
        return self.always or BUDGET.allows(future, cost=cost_model.LOADING_SECONDS)

    def should_trace(self, visit: Visit) -> bool:
        is_observed = self.unmatched_seconds >= cost_model.MIN_OBSERVED_SECONDS
        if is_observed and self._profile is None:
            # The first check is slow. `overhead` would call built-ins that may be the script's.
            started, is_genuine = plain_clock(), self._has_genuine_libraries()
            EXCLUDED.seconds += plain_clock() - started
            if not is_genuine:
                return False
        if self.traces >= cost_model.MAX_TRACES:
            self.refuse(Reason.MEGAMORPHIC, "its inputs keep changing in type or shape")
            return False
        if not ((self.always or is_observed) and self.session.can_compile):
            return False
        return (self.always or self._is_worth_tracing(visit)) and self._has_genuine_libraries()

    def _has_genuine_libraries(self) -> bool:
        """Refuse the region if the script has replaced code that profiles or the tracer call."""
        if name := replaced_dependency():
            detail = f"the script has replaced `{name}`, which compiling would call"
            self.refuse(Reason.UNSUPPORTED_CALL, detail, "give the replacement a name of its own")
            self.postpone_trace()
        return not name

    def _is_worth_tracing(self, visit: Visit) -> bool:
        if self._is_trace_due or (not self.traces and self.profile.get("pays")):
            return True
        self._prepare_to_compile(visit)
        is_first = not RegionPolicy.all_traces
        needed = cost_model.FIRST_TRACE_SECONDS if is_first else cost_model.TRACE_SECONDS
        needed = max(needed * 2 ** (self.traces - self.useful_traces), self._least_future)
        # Once a trace has stopped matching, all the region's time is evidence of that to come.
        is_outgrown = self.traces == 1 and not self.useful_traces and self.expected_gain > 0
        spent = self.record.plain_seconds if is_outgrown else self.unmatched_seconds
        future, gain = visit.future_seconds(spent), self.expected_gain
        is_loop = self.record.kind == "loop"
        if is_loop and visit.is_passing:
            return False
        is_early = RegionPolicy.all_traces < cost_model.EARLY_TRACES
        if not self.traces and (is_early or not is_loop):
            gain = cost_model.UNTRACED_GAIN_SHARE
        # A report owes its reader the reasons for each hot region, whatever the budget says.
        is_owed = self.session.is_asked_for_reasons and not self.traces and self.is_hot
        # An outgrown trace would be in vain without a more general one.
        is_affordable = is_outgrown or is_owed or BUDGET.allows(future, saving=gain * future)
        if future < needed or not is_affordable or visit.defers_to_outer_region():
            return False
        has_second_chance = future > cost_model.SECOND_CHANCE_SECONDS and self.is_hot
        if not (self.traces or has_second_chance) and self._was_refused():
            self.may_launch = False
            return False
        share = cost_model.TRACED_SHARE * max(future, self.record.plain_seconds)
        self._trace_seconds = max(share, cost_model.MIN_TRACE_LIMIT_SECONDS)
        # Loading the tracer may empty the budget, and must not be in vain.
        self._is_trace_due = is_first
        return True

    def _was_refused(self) -> bool:
        """Whether an earlier run of this source gained nothing here, and no one asks why."""
        stamp = self.profile.get("fruitless")
        if stamp and (self.session.wants_reasons or stamp != self.session.profiles.source_stamp):
            self._profile = {}
            return False
        return bool(stamp)

    def _prepare_to_compile(self, visit: Visit) -> None:
        """Start the compile server ahead of the first trace, since it takes longer to get ready."""
        if RegionPolicy._has_started_server or RegionPolicy.all_traces or self.profile:
            return
        if visit.future_seconds(self.unmatched_seconds) > cost_model.SERVER_START_SECONDS:
            RegionPolicy._has_started_server = True
            if self.session.compiles_out_of_process:
                with overhead(), BACKGROUND.lock, suppress(ServerUnavailable):
                    SERVER.start()

    def trace_started(self) -> None:
        is_second = self.traces == 1 and not self.useful_traces
        self.seconds_before_trace = (
            self.record.plain_seconds if is_second else self.unmatched_seconds
        )
        self.unmatched_seconds = 0.0
        self.traces += 1
        self._is_trace_due = False
        RegionPolicy.all_traces += 1

    def trace_succeeded(self, *, reuses_executable: bool) -> None:
        self.may_launch = True
        if reuses_executable:
            self.useful_traces += 1

    def restart_limit(self) -> Callable[[int], bool]:
        """The test of whether a trace that starts now, and has grown to some size, may yet pay."""
        deadline = thread_time() + self._trace_seconds
        future = self._trace_seconds / cost_model.TRACED_SHARE
        return lambda nodes: thread_time() < deadline and cost_model.compile_seconds(nodes) < future

    def trace_ran_out(self) -> None:
        """Give up until there is so much time to come that a trace may take twice as long."""
        self._least_future = 2 * self._trace_seconds / cost_model.TRACED_SHARE
        self.refuse(
            Reason.TOO_LARGE,
            "analysing it takes too long for the time that it has left to run",
            "use `--compile always`, or let it run for longer",
        )

    def postpone_trace(self) -> None:
        """Start timing afresh, because a trace would be in vain now."""
        self.unmatched_seconds = 0.0

    def leave_to_eager_jax(self) -> None:
        """Note that the region's arrays are JAX's, so that it will not launch as NumPy code."""
        self.record.stage = "eager JAX"
        self.leave_to_python()

    def leave_to_python(self) -> None:
        """Note that the region will not launch, so that those inside it need not wait for it."""
        self.postpone_trace()
        self.may_launch = False

    def specializations_dropped(self) -> None:
        """Let the region be traced again without waiting."""
        self.unmatched_seconds = self.record.plain_seconds
        self.useful_traces = self.traces

    def report(self, refusal: Refusal) -> None:
        self.may_launch = False
        self.expected_gain = 0.0
        super().report(refusal)
        if self.traces and not self.always and not self.profile.get("pays"):
            self.save_profile({"fruitless": self.session.profiles.source_stamp})

    def refuse_for_now(self, reason: Reason, detail: str, advice: str) -> None:
        """Report, once, an obstacle that is found before any trace and may go away."""
        if not self._has_refused_for_now:
            self._has_refused_for_now = True
            self.refuse(reason, detail, advice)

    def report_side_exit(self, refusal: Refusal) -> None:
        """Report a branch that is left to Python, in a region that is otherwise compiled."""
        region = self.side_exit_record if self.record.kind == "loop" else self.record
        report_refusal(self.session, refusal, region)
