"""Sampling the script's stack, for the account of where its time went.

The thread takes no signals, is hidden from `threading`, and touches nothing of the script's.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from operator import attrgetter
from time import clock_gettime, monotonic, process_time, sleep, thread_time

from xla_launch.report.stacks import Activity, RawFrame, Stack, frames_of, stack_of
from xla_launch.runtime.process import warning_filters
from xla_launch.runtime.process.background import BACKGROUND

# The interval grows with the run, since a long one needs no more samples than a short one.
MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS, SAMPLES_WANTED = 0.008, 0.05, 1000
# It also grows if a deep stack makes a sample take more than this share of it.
MAX_COST_SHARE = 0.02
# A sample that comes this late was held up by one long operation.
LATE_SECONDS = 0.15
# A thread that has less than this share of a core is waiting.
WAITING_SHARE = 0.1
# Beyond this many stacks, a new one keeps only its innermost line.
MAX_STACKS = 20_000
_NEVER_COLLECT = 2**31 - 2
_THREAD_IDS = attrgetter("_ident", "_native_id")

# Picks the frames that are the script's, or None while it is not running at all.
Trim = Callable[[list[RawFrame]], list[RawFrame] | None]


@dataclass
class Times:
    """One stack's time. It stood `still` between samples, and then did `cpu` seconds of work."""

    seconds: float = 0.0
    still: float = 0.0
    cpu: float = 0.0

    @property
    def is_waiting(self) -> bool:
        return self.still > self.seconds / 3 and self.cpu < WAITING_SHARE * self.still


Samples = dict[Stack, Times]


class Sampler:
    """Shares the wall time out among the main thread's stacks.

    While that thread waits, the time goes to the busiest other thread of the script's. Each sample
    stands for the time since the last, because one that must wait for the GIL comes late.
    """

    def __init__(self, instrumented: Container[str], trim: Trim, started: float) -> None:
        self._instrumented, self._trim = instrumented, trim
        self._main = threading.main_thread().ident or 0
        self._started = self._sampled_at = started
        self._latest: Stack | None = Stack((), Activity.HOOKS)
        self._samples: Samples = {}
        self._cpu_seconds: dict[int, float] = {}
        self._lock = threading.RLock()
        self._interval = MIN_INTERVAL_SECONDS
        self._is_stopped = False

    def start(self) -> None:
        """Start the thread. Raises `RuntimeError` if the process may have no more."""
        self._add(self._latest, monotonic())
        BACKGROUND.sampling.start()
        BACKGROUND.sampling.put(self._run)
        release = self._lock.release
        os.register_at_fork(
            before=self._before_fork, after_in_parent=release, after_in_child=self._after_fork
        )

    def stop(self) -> None:
        self._is_stopped = True

    def samples(self, now: float) -> Samples:
        """A copy of the samples, whose times add up to the script's time until `now`."""
        with self._lock:
            self._add(self._latest, now)
            return {stack: replace(times) for stack, times in self._samples.items()}

    def _before_fork(self) -> None:
        self._lock.acquire()
        warning_filters.hide_python_fork_warning()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def _run(self) -> None:
        for _, profiler in self._ticks():
            if self._is_stopped:
                return
            if profiler:
                continue
            self._lock.acquire()
            # A collection would run the script's finalizers on this thread. The script may run
            # meanwhile, and would take `gc.disable` for its own doing, or have its own undone.
            threshold = gc.get_threshold()[0]
            gc.set_threshold(_NEVER_COLLECT)
            try:
                self._sample()
                self._choose_interval()
            except Exception:  # An audit hook may forbid reading frames.
                self._is_stopped = True
            finally:
                if gc.get_threshold()[0] == _NEVER_COLLECT:
                    gc.set_threshold(threshold)
                self._lock.release()

    def _ticks(self) -> Iterator[tuple[None, str | None]]:
        """Sleep again and again, and give the name of any profiler that sees all threads.

        These are calls from C, which such a profiler would not count among the script's.
        """
        naps = map(sleep, map(attrgetter("_interval"), repeat(self)))
        if sys.version_info >= (3, 12):
            tools = sys.monitoring
            return zip(naps, map(tools.get_tool, repeat(tools.PROFILER_ID)), strict=False)
        return zip(naps, repeat(None))

    def _choose_interval(self) -> None:
        worked = thread_time()
        cost, BACKGROUND.sampling_cpu_seconds = worked - BACKGROUND.sampling_cpu_seconds, worked
        wanted = max((self._sampled_at - self._started) / SAMPLES_WANTED, cost / MAX_COST_SHARE)
        self._interval = min(max(wanted, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)

    def _sample(self) -> None:
        now = monotonic()
        seconds, worked = now - self._sampled_at, self._cpu_seconds_since_last()
        thread, busiest = self._main, max(worked, key=worked.__getitem__)
        frames = self._trim(frames_of(thread))
        stack = None if frames is None else stack_of(frames, self._instrumented)
        if stack and worked[thread] < WAITING_SHARE * seconds < worked[busiest]:
            other = stack_of(frames_of(busiest), self._instrumented)
            if other.lines:
                thread, stack = busiest, other
        if stack and stack.activity is Activity.HOOKS and seconds > LATE_SECONDS and stack.lines:
            # Python lets go of the GIL at its next call, which after the operation was a hook's.
            stack = stack._replace(activity=Activity.SCRIPT)
        if stack and len(self._samples) >= MAX_STACKS and stack not in self._samples:
            stack = stack._replace(lines=stack.lines[-1:])
        self._add(stack, now)
        if stack and stack == self._latest:
            self._samples[stack].still += seconds
            self._samples[stack].cpu += worked[thread]
        self._latest = stack

    def _add(self, stack: Stack | None, now: float) -> None:
        if stack and now > self._sampled_at:
            self._samples.setdefault(stack, Times()).seconds += now - self._sampled_at
        self._sampled_at = max(now, self._sampled_at)

    def _cpu_seconds_since_last(self) -> dict[int, float]:
        """The work of each of the script's threads. Outside Linux, all counts as the main one's."""
        totals = {self._main: process_time()}
        if sys.platform == "linux":
            threads = [*map(_THREAD_IDS, vars(threading)["_active"].values())]
            totals |= {ident: _cpu_seconds(native_id) for ident, native_id in threads if native_id}
        earlier, self._cpu_seconds = self._cpu_seconds, totals
        return {thread: total - earlier.get(thread, total) for thread, total in totals.items()}


def _cpu_seconds(native_id: int) -> float:
    """Read the kernel's clock for a thread. `pthread_getcpuclockid` may crash if it has ended."""
    try:
        return clock_gettime(~native_id << 3 | 6)
    except OSError:
        return 0.0
