"""The recipe for a convolution, which is one matrix product of its patches and its kernel."""

from __future__ import annotations

import math

import numpy as np

from xla_launch.graph import TensorType
from xla_launch.native.callees import StridedLoop
from xla_launch.ops.array.windows import MAX_PATCH_BYTES, Convolution
from xla_launch.ops.expressions import Expr
from xla_launch.passes.call_out.recipes import CallSite, recipe, require
from xla_launch.passes.call_out.views import dense, native_call, result_window


@recipe(Convolution)
def _patches_times_kernel(site: CallSite) -> Expr:
    dtype, shape = site.result
    x, kernel = (operand.astype(np.promote_types(dtype, np.float32)) for operand in site.inputs)
    rows, inner, columns = math.prod(shape[:-1]), math.prod(kernel.shape[:-1]), shape[-1]
    # The host kernel takes more patches in blocks, so that they need little memory.
    require(0 < rows * inner * x.dtype.itemsize <= MAX_PATCH_BYTES)
    patches = site.op.window(site.node, kernel.shape).patches(x)
    product = TensorType(x.dtype, (rows, columns))
    windows = [dense(patches), dense(kernel.reshape(inner, columns)), result_window(product)]
    loop = StridedLoop("numpy", "matmul", x.dtype.char * 3)
    result = native_call(loop, windows, (), product, core=(rows, inner, columns))
    return result.reshape(*shape).astype(dtype)
