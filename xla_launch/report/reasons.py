"""What the user can do about each reason for a refusal. docs/reasons.md says what each means."""

from __future__ import annotations

import re
from typing import NamedTuple

from xla_launch.metrics.events import Reason, Refusal

_REPORT_IT = "report it with the script; the results are still right"


class Guidance(NamedTuple):
    """The kind of action that a reason calls for, and the advice for a refusal that has none."""

    kind: str
    advice: str


_ADVICE_BY_KIND = {
    "change your code": {
        Reason.UNSUPPORTED_CALL: "move the call out of the loop, or make it only now and then",
        Reason.DATA_DEPENDENT_SHAPE: "keep the shape fixed, for example with where(mask, x, 0)",
        Reason.UNSTABLE_TYPE: "give the variable its final type and shape before the loop",
        Reason.ALIASING: "work on a copy, or update one array in place",
        Reason.WOULD_RAISE: "avoid the error or the warning on the usual path",
        Reason.ERROR_STATE: 'leave np.seterr(under=...) at its default, "ignore"',
        Reason.TOO_LARGE: "split the code into smaller functions",
        Reason.MEGAMORPHIC: "pad the arrays to a few fixed sizes",
    },
    "not supported yet": {
        Reason.UNSUPPORTED_SYNTAX: "move it out of the loop, or the rest into a function",
        Reason.UNSUPPORTED_TYPE: "keep the data in plain numeric arrays and numbers",
    },
    "nothing to do": {
        Reason.EXCLUDED: "take it out of `exclude_modules` if it should be compiled",
        Reason.TOO_SMALL: "leave it, or remove what keeps the loop around it from compiling",
        Reason.NO_GAIN: "leave it, or run with --compile always to try it anyway",
        Reason.SLOWER: "leave it, or try --numerics fast if the last bits may change",
        Reason.SIDE_EXIT: "move what is not compiled out of that branch if it is frequent",
        Reason.RUNTIME_CHECK: "avoid the NaN, the infinity or the error if it is frequent",
        Reason.CONFLICT: "give each thread variables, arrays and a generator of its own",
    },
    "our bug": {
        Reason.COMPILE_ERROR: _REPORT_IT,
        Reason.LAUNCH_ERROR: _REPORT_IT,
        Reason.CHECK_FAILED: "run with --compile never, and report it with the script",
        Reason.INTERNAL_ERROR: _REPORT_IT,
    },
}
GUIDANCE = {
    reason: Guidance(kind, advice)
    for kind, reasons in _ADVICE_BY_KIND.items()
    for reason, advice in reasons.items()
}


def advice_for(refusal: Refusal) -> str:
    """The refusal's own advice, or else that for a call which is compiled in other forms only."""
    if not refusal.advice and refusal.reason is Reason.UNSUPPORTED_CALL:
        if re.search(r" is compiled (only|for) ", refusal.detail):
            return "call it in that form, or move the call out of the loop"
        if re.search(r" is not compiled (with|for) ", refusal.detail):
            return "call it with other arguments, or move the call out of the loop"
    return refusal.advice or GUIDANCE[refusal.reason].advice
