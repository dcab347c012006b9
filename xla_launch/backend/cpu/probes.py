"""Probes, which test on this machine whether XLA's code for a function has its host kernels' bits.

Whether XLA calls the C library for `sin`, or BLAS adds in some order, depends on the versions and
on the CPU, so no table could say.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xla_launch.graph import Function, TensorType
from xla_launch.ops.typed_nodes import Types
from xla_launch.passes.call_out.recipes import Experiment
from xla_launch.passes.call_out.trial import on_host, same_bits

# By name. The disk cache keeps them, and hands them to whichever process compiles.
VERDICTS: dict[str, bool] = {}

# Compiles a function with one-kernel loops.
Compile = Callable[[Function, Types], Callable[[tuple[np.ndarray, ...]], list[np.ndarray]]]


def passes(compile_: Compile, name: str, design: Callable[[], Experiment]) -> bool:
    """Whether the experiment of this name passes. It is designed and run only once."""
    if name not in VERDICTS:
        function, samples = design()
        compiled = compile_(function, tuple(map(TensorType.of, samples[0])))
        VERDICTS[name] = all(
            all(map(same_bits, compiled(tuple(sample)), on_host(function, sample)))
            for sample in samples
        )
    return VERDICTS[name]
