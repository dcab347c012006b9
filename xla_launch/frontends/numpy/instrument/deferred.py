"""Instrumenting each function when it is first needed.

As a module is imported, its functions get only a prefix, which takes no source. When one is
called, its prefix asks its `DeferredHooks`, which may place the hooks and pass that very call on to
them.
"""

from __future__ import annotations

import ast
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from types import CodeType, FunctionType

from xla_launch.frontends.numpy.instrument.prefix import Gate, prefixes_work
from xla_launch.frontends.numpy.instrument.rewriter import instrument_code, instrument_top_level
from xla_launch.frontends.numpy.source import bytecode, fragments, holders, source_map, switch
from xla_launch.frontends.numpy.source.bytecode import LikelyGain, has_loop, imports_jax
from xla_launch.frontends.numpy.source.fragments import SourceFile
from xla_launch.genuine.lookups import has_genuine_builtins
from xla_launch.metrics.events import Reason, Refusal
from xla_launch.runtime.policy import cost_model
from xla_launch.runtime.policy.instrumenting import Allowance
from xla_launch.runtime.policy.reporting import report_refusal
from xla_launch.runtime.process.signals import is_from_script, script_traceback
from xla_launch.runtime.session import Session

# How often the heap may be scanned for the function objects that have one prefix.
MAX_SCANS = 3
# Our references to prefixed code: its gate's, the table of originals', and the asking frame's.
OWN_REFERENCES = 3


class DeferredModule:
    """A module whose functions wait for their hooks."""

    def __init__(self, name: str, session: Session, allowance: Allowance) -> None:
        self.name, self.session, self.allowance = name, session, allowance
        # A tracer must not see a prefix pass a call on, and `always` cannot wait for the next call.
        self._can_defer = not (allowance.is_unlimited and _is_observed())
        self._least_gain = LikelyGain.OPERATIONS if allowance.is_small else LikelyGain.ARITHMETIC

    def load_script(self, original: CodeType, text: bytes) -> CodeType:
        """The script's code, with hooks on its top level and prefixes on its functions."""
        file = fragments.keep(original.co_filename, text)
        code = original
        self.session.loaded_modules.append(original)
        if has_loop(original) and self._affords_file(file, True):
            with self.working_on(file.name, 1):
                code = instrument_top_level(file.tree, file.name, self.session)
        return self._with_prefixes(code)

    def load_statements(self, tree: ast.Module, text: bytes, filename: str) -> CodeType:
        """The code for a part of the script that has been parsed already."""
        fragments.keep(filename, text)
        with self.working_on(filename, 1):
            return self._with_prefixes(instrument_top_level(tree, filename, self.session))
        return fragments.compile_quietly(tree, filename)

    def load_import(self, original: CodeType) -> CodeType:
        """An imported module's code, with as many hooks and prefixes as its allowance covers.

        `original` may have come from a .pyc file, which the source no longer matches.
        """
        if "numpy" not in sys.modules:
            self.session.loaded_modules.append(original)
        if not self.allowance.covers_prefixes:
            return original
        code, found = original, bytecode.likely_gain(original, nested=False)
        is_promising = found == LikelyGain.NUMERIC_LOOP or self.name == "__main__"
        if has_loop(original) and (is_promising or self.allowance.is_small):
            with self.working_on(original.co_filename, 1):
                for file in fragments.versions(original.co_filename):
                    if self._affords_file(file, is_promising) and file.compiled(0) == original:
                        code = instrument_top_level(file.tree, file.name, self.session)
                        break
        return self._with_prefixes(code)

    def adopt(self, functions: list[FunctionType]) -> None:
        """Defer functions that exist already, taking them from any other session."""
        deferred: dict[int, CodeType] = {}
        for function in functions:
            original = source_map.original_code(function.__code__)
            if self.allowance.covers_prefixes and id(original) not in deferred:
                deferred[id(original)] = self._with_prefixes(original)
            switch.install(function, deferred.get(id(original), original))

    def _with_prefixes(self, code: CodeType) -> CodeType:
        with self.working_on(code.co_filename, code.co_firstlineno):
            self.session.user_imports_jax |= imports_jax(code, nested=self.allowance.is_small)
            return self._defer(code)
        return code

    def _defer(self, original: CodeType) -> CodeType:
        """A function's code with a prefix, or with its hooks at once if it cannot have one."""
        if bytecode.is_numeric_generator(original) and self._affords_early(original):
            return self.instrument(original, True)
        if not bytecode.is_plain_function(original):
            return source_map.with_inner_code(original, self._defer)
        found = bytecode.likely_gain(original)
        if found < self._least_gain:
            return original
        # The account may be empty when the script makes its one call of a long loop.
        is_early = self.name == "__main__" and self.allowance.covers_advance and has_loop(original)
        if is_early and self.affords(original, True):
            return self.instrument(original, True)
        gate, is_promising = DeferredHooks(), found == LikelyGain.NUMERIC_LOOP
        gate.module, gate.original, gate.is_promising = self, original, is_promising
        if self._can_defer and prefixes_work() and (prefixed := gate.attach(original)):
            source_map.register_original(prefixed, original)
            return prefixed
        is_affordable = self.affords(original, is_promising)
        return self.instrument(original, is_promising) if is_affordable else original

    def _affords_early(self, original: CodeType) -> bool:
        """Whether code that can have no prefix may get its hooks before its first call."""
        allowance = self.allowance
        return (allowance.is_unlimited or allowance.covers_advance) and self.affords(original, True)

    def affords(self, original: CodeType, is_promising: bool) -> bool:
        seconds = len(original.co_code) * cost_model.SECONDS_PER_CODE_BYTE
        return self.allowance.covers(seconds, is_promising)

    def _affords_file(self, file: SourceFile, is_promising: bool) -> bool:
        return self.allowance.covers(file.size * cost_model.SECONDS_PER_SOURCE_BYTE, is_promising)

    def instrument(self, original: CodeType, is_promising: bool) -> CodeType:
        """A function's code with its hooks, or `original` if it cannot have them."""
        with self.working_on(original.co_filename, original.co_firstlineno):
            located = source_map.locate(original, lambda f: self._affords_file(f, is_promising))
            return instrument_code(original, located, self.session) if located else original
        return original

    @contextmanager
    def working_on(self, file: str, line: int) -> Iterator[None]:
        """Charge the block's time. Its failure is recorded, and the code then runs as written."""
        try:
            with self.allowance.charging():
                yield
        except Exception as error:
            if is_from_script(error):
                raise
            reason = Reason.TOO_LARGE if type(error) is RecursionError else Reason.INTERNAL_ERROR
            detail = f"could not be instrumented: {error!r}"
            report_refusal(self.session, Refusal(reason, file, line, detail))


class _Reentrancy(threading.local):
    """Keeps prefixes closed in the script's code that instrumenting reaches."""

    is_answering = False


_THREAD = _Reentrancy()


class DeferredHooks(Gate):
    """The hooks that one function has yet to get. It is true for a call that is to run them."""

    module: DeferredModule
    original: CodeType
    is_promising: bool
    _is_instrumented = _is_closed = False
    _calls = _scans = _functions = 0
    # Calls that get the last answer again, since working one out takes several microseconds.
    _unanswered = 0
    _first_call = _burst_started = 0.0

    def __bool__(self) -> bool:
        if self._unanswered:
            self._unanswered -= 1
            return False
        # Instrumenting may run the script's code: a finalizer, or a built-in that it has replaced.
        if self._is_closed or _THREAD.is_answering:
            return False
        try:
            _THREAD.is_answering = True
            return self._answer()
        except RecursionError:
            return False
        except BaseException as error:
            if isinstance(error, Exception) and not is_from_script(error):  # Python may be exiting.
                return False
            error.__traceback__ = script_traceback(error)
            raise
        finally:
            _THREAD.is_answering = False

    def _answer(self) -> bool:
        """Count a call, place the hooks if they are due, and say whether this call runs them."""
        now, allowance = perf_counter(), self.module.allowance
        if not self._calls:
            self._first_call = self._burst_started = now
        self._calls += 1
        is_burst = False
        if not self._calls % cost_model.BURST_CALLS:
            is_burst = now - self._burst_started < cost_model.BURST_SECONDS
            self._burst_started = now
        if is_burst and self._is_kept_by_script():
            self._is_closed = True
            return False
        if self._is_due(is_burst or now - self._first_call > cost_model.EVIDENCE_SECONDS):
            with allowance.charging():
                is_first = not self._is_instrumented
                if is_first:
                    self.target = self.module.instrument(self.original, self.is_promising)
                    self._is_instrumented = True
                    holders.note_holder(self.target)
                # A function that kept its prefix would take two frames for each recursive call.
                is_replaced = self._replace_prefix(self.target, is_first)
            is_hooked = self.target is not self.original
            is_safe = not (self.is_copied or _is_observed())
            return (is_first or is_replaced) and is_hooked and is_safe
        if is_burst:
            self._is_closed = True
            with allowance.charging():
                self._replace_prefix(self.target if self._is_instrumented else self.original, True)
        elif not allowance.is_unlimited:
            calls_to_burst_check = cost_model.BURST_CALLS - 1 - self._calls % cost_model.BURST_CALLS
            self._unanswered = min(self._calls // 8, calls_to_burst_check)
            self._calls += self._unanswered
        return False

    def _is_due(self, has_evidence: bool) -> bool:
        """Whether to replace the prefix now. `has_evidence` says that the function may be hot."""
        module = self.module
        if self._is_instrumented:  # Another function object has the same code.
            return module.allowance.is_unlimited or (
                self._scans < MAX_SCANS and module.allowance.covers(holders.scan_seconds(), False)
            )
        is_wanted = self.is_promising or has_evidence or module.allowance.is_small
        is_affordable = is_wanted and module.affords(self.original, self.is_promising)
        # Parsing would call the built-ins that the script has replaced.
        is_possible = is_affordable and module.session.enabled and has_genuine_builtins()
        return is_possible and not self._is_kept_by_script()

    def _is_kept_by_script(self) -> bool:
        """Whether the script holds the prefixed code object itself, so that it must stay."""
        others = holders.other_references([self.prefixed], 1) - OWN_REFERENCES
        if others > 0 and self._scans < MAX_SCANS:  # More than one function may have this code.
            self._functions = len(self._scan())
        return others >= max(self._functions, 1)

    def _replace_prefix(self, code: CodeType, may_be_named: bool) -> bool:
        """Give `code` to the functions that have this prefix. False if none was found."""
        module = self.module
        functions = holders.by_name(self.prefixed, module.name) if may_be_named else []
        if not functions and module.allowance.covers(holders.scan_seconds(), self.is_promising):
            functions = self._scan()
        for function in functions:
            switch.install(function, code)
        return bool(functions)

    def _scan(self) -> list[FunctionType]:
        self._scans += 1
        return holders.by_scan(self.prefixed)


def _is_observed() -> bool:
    """Whether a debugger, a profiler or a coverage tool is at work."""
    if sys.version_info >= (3, 12) and any(map(sys.monitoring.get_tool, range(6))):
        return True
    return sys.gettrace() is not None or sys.getprofile() is not None
