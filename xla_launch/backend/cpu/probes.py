"""The test of whether XLA's own op calls the C library's function, on this machine.

That depends on the versions and on the CPU, so no table could say.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xla_launch.graph import Function, TensorType
from xla_launch.ops.builder import Builder, build_function
from xla_launch.passes.call_out.trial import libm_sample, same_bits

# By function and dtype. The disk cache keeps them, and hands them to whichever process compiles.
VERDICTS: dict[str, bool] = {}

# Compiles a function with one-kernel loops, and runs it on the arguments.
Runner = Callable[[Function, list[np.ndarray]], list[np.ndarray]]


def calls_libm(run: Runner, name: str, dtype: np.dtype[Any]) -> bool:
    """Whether `Intrinsic` has the C library's bits, in a fused kernel and in a one-kernel loop."""
    key = f"{name} {dtype}"
    if key not in VERDICTS:
        g, (sample, expected) = Builder(), libm_sample(name, dtype)
        operands = [g.placeholder(TensorType.of(x)) for x in sample]
        fused = g.op("Intrinsic", *operands, function=name)
        # One iteration, which sets a flag and replaces the first operand.
        state = [g.placeholder(TensorType(np.dtype(bool), ())), *operands]
        cond, body = (
            build_function(state, state[:1]),
            build_function(state, [g.const(False), fused]),
        )
        looped = g.outputs("While", *state, cond=cond, body=body)[1]
        results = run(build_function(state, [fused, looped]), [np.array(True), *sample])
        VERDICTS[key] = all(same_bits(result, expected) for result in results)
    return VERDICTS[key]
