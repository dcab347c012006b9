"""Products, norms and factorisations."""

from __future__ import annotations

import string
from functools import partial

import numpy as np

from xla_launch.frontends.numpy.rules.library import elementwise
from xla_launch.frontends.numpy.rules.library.reductions import ReductionCall, squared_magnitude
from xla_launch.frontends.numpy.rules.numeric import products, ufuncs
from xla_launch.frontends.numpy.rules.numeric.broadcasting import strides_from
from xla_launch.frontends.numpy.rules.numeric.operands import (
    FALSE,
    LAST,
    TRUE,
    ArrayData,
    convert,
    data_of,
    fixed_data,
    literal,
    static,
    static_axis,
    value_of,
    would_raise_on,
)
from xla_launch.frontends.numpy.rules.registry import function, method
from xla_launch.frontends.numpy.state import fp_checks
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.emitter import FLOAT, INT
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_call, would_raise
from xla_launch.frontends.numpy.symbolic.values import NONE, HostValue, Value, is_none
from xla_launch.graph import GraphError


@function(np.matmul)
def _matmul(t: Trace, x1: Value, x2: Value, /, out: Value = NONE) -> Value:
    product = products.matrix_product(t, data_of(t, x1), data_of(t, x2))
    target = elementwise.output_array(out)
    if target and target.shape != product.shape:
        raise would_raise("the product does not fit the output array")
    return ufuncs.result_in(t, product, target)


@function(np.dot)
@method(np.ndarray, "dot")
def _dot(t: Trace, a: Value, b: Value) -> Value:
    return _dot_product(t, a, b, "dot")


def _dot_product(t: Trace, a: Value, b: Value, name: str) -> Value:
    left, right = (data_of(t, x)._replace(weak=None) for x in (a, b))
    if not left.shape or not right.shape or len(right.shape) > 2:
        raise unsupported_call("`dot` is compiled only for a vector or a matrix on the right")
    product = products.matrix_product(t, left, right, name)
    return value_of(t, ArrayData.dense(product.symbol, product.lengths))


def _vector(t: Trace, value: Value) -> ArrayData:
    """The data, flattened. Only what is a vector already may be of varying length."""
    data = data_of(t, value)
    return data if len(data.shape) == 1 and not data.mask else fixed_data(t, value).flattened(t)


@function(np.vdot)
def _vdot(t: Trace, a: Value, b: Value, /) -> Value:
    left = _vector(t, a)
    left = ufuncs.apply(t, np.conjugate, left) if left.dtype.kind == "c" else left
    return value_of(t, products.matrix_product(t, left, _vector(t, b)))


@function(np.inner)
def _inner(t: Trace, a: Value, b: Value, /) -> Value:
    if len(data_of(t, b).shape) != 1:
        raise unsupported_call("`np.inner` is compiled only for a vector on the right")
    return _dot_product(t, a, b, "inner")


@function(np.outer)
def _outer(t: Trace, a: Value, b: Value) -> Value:
    left, right = (value_of(t, _vector(t, x)) for x in (a, b))
    return elementwise.outer(t, HostValue(np.multiply), left, right)


@function(np.cross)
def _cross(t: Trace, a: Value, b: Value) -> Value:
    left, right = (ArrayData.dense(fixed_data(t, x).symbol) for x in (a, b))
    if left.shape[-1:] != (3,) or right.shape[-1:] != (3,):
        raise unsupported_call("`np.cross` is compiled only for vectors of three elements")

    def term(i: int, j: int) -> ArrayData:
        x = left.sliced(t, len(left.shape) - 1, i, 1)
        return ufuncs.apply(t, np.multiply, x, right.sliced(t, len(right.shape) - 1, j, 1))

    pairs = (1, 2), (2, 0), (0, 1)
    parts = [ufuncs.apply(t, np.subtract, term(i, j), term(j, i)).symbol for i, j in pairs]
    return value_of(t, ArrayData.dense(t.g.concatenate(parts, len(parts[0].shape) - 1)))


@function(np.trace)
@method(np.ndarray, "trace")
def _trace(t: Trace, a: Value) -> Value:
    x = fixed_data(t, a).symbol
    if len(x.shape) != 2 or x.dtype.kind == "u":
        raise unsupported_call("`trace` is compiled only for a matrix")
    diagonal = t.g.slice(t.g.flatten(x), [0], [min(x.shape)], [x.shape[1] + 1])
    dtype = x.dtype if x.dtype.kind in "fc" else INT
    return value_of(t, ReductionCall(t, ArrayData.dense(diagonal)).total(dtype))


@function(np.einsum)
def _einsum(t: Trace, subscripts: Value, /, *operands: Value, optimize: Value = FALSE) -> Value:
    text, data = static(t, subscripts), [fixed_data(t, x) for x in operands]
    if not isinstance(text, str) or not data:
        raise unsupported_call("`np.einsum` is compiled only with a string of subscripts")
    terms, output = _spelled_out(text.replace(" ", ""), [len(x.shape) for x in data])
    if len(data) == 1 and set(terms[0]) == set(output):
        raise unsupported_call("`np.einsum` is not compiled where it gives a view")
    dtype = np.result_type(*(x.dtype for x in data))
    is_optimised, strides = static(t, optimize) is not False, None
    if is_optimised and any(x.dtype != dtype for x in data):
        raise unsupported_call("an optimised `np.einsum` is compiled only for one dtype")
    with would_raise_on(GraphError, ValueError):
        symbols = [convert(t, x, dtype) for x in data]
        result = fp_checks.compute(t, "Einsum", *symbols, equation=f"{','.join(terms)}->{output}")
        if not is_optimised or sum(size > 1 for size in result.shape) <= 1:
            strides = strides_from(partial(np.einsum, text), data, result.shape, dtype.itemsize)
    if is_optimised and not result.shape:
        raise unsupported_call("an optimised `np.einsum` to a scalar is not compiled")
    if not is_optimised and not _ends_in_a_sum(terms, output, data):
        result = products.plus_zero(t, result)
    return value_of(t, ArrayData.dense(result)._replace(strides=strides))


def _ends_in_a_sum(terms: list[str], output: str, operands: list[ArrayData]) -> bool:
    """Whether all operands are summed over one axis of several elements, which is done last."""
    summed = set(terms[0]) - set(output)
    for term, data in zip(terms, operands, strict=True):
        summed &= {label for label, size in zip(term, data.shape, strict=True) if size > 1}
    return bool(summed)


def _spelled_out(text: str, ranks: list[int]) -> tuple[list[str], str]:
    """The terms and the output, with letters in place of `...`."""
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks):
        raise would_raise("the subscripts do not match the operands")
    spans = [
        rank - len(term) + len("...") if "..." in term else 0
        for term, rank in zip(terms, ranks, strict=True)
    ]
    spare = "".join(letter for letter in string.ascii_letters if letter not in text)[: max(spans)]
    if not arrow:
        unrepeated = [x for x in inputs if x.isalpha() and inputs.count(x) == 1]
        output = "..." + "".join(sorted(unrepeated))
    elif spare and "..." not in output:
        raise would_raise("the output lacks `...`")
    terms = [
        term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, spans, strict=True)
    ]
    return terms, output.replace("...", spare)


def _inexact(t: Trace, data: ArrayData) -> ArrayData:
    """The data as floats or complex numbers: integers and bools become float64."""
    return data.astype(t, data.dtype if data.dtype.kind in "fc" else FLOAT)


@function(np.linalg.norm)
def _norm(
    t: Trace, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = FALSE
) -> Value:
    data, order = _inexact(t, data_of(t, x)), static(t, ord)
    if not is_none(axis):
        static_axis(t, axis, len(data.shape))
    reduction = ReductionCall(t, data, axis, keepdims)
    is_vector = len(reduction.axes) == 1
    if order is None or (order == 2 and is_vector) or (order == "fro" and len(reduction.axes) == 2):
        squares = squared_magnitude(t, data)
        return value_of(t, ufuncs.apply(t, np.sqrt, reduction.of(squares).total(squares.dtype)))
    if not is_vector or order not in (1, np.inf):
        raise unsupported_call(f"the norm {order!r} is not compiled for this shape")
    sizes = reduction.of(ufuncs.apply(t, np.absolute, data))
    return value_of(t, sizes.total(sizes.data.dtype) if order == 1 else sizes.extreme("Max"))


def _factorised(op: str, t: Trace, /, *operands: Value) -> Value:
    """The rule for the `np.linalg` functions that factorise a square matrix."""
    data = [_inexact(t, fixed_data(t, x)) for x in operands]
    shape = data[0].shape if data else ()
    is_square = len(shape) >= 2 and shape[-1] == shape[-2] and 0 not in shape
    if not is_square or len(data) != (2 if op == "Solve" else 1):
        raise would_raise("the matrix is not square")
    dtype = np.result_type(*(x.dtype for x in data))
    with would_raise_on(GraphError, ValueError):
        result = ArrayData.dense(fp_checks.compute(t, op, *(convert(t, x, dtype) for x in data)))
    return value_of(t, result if len(shape) == 2 else result._replace(strides=None))


for _name in ("solve", "inv", "cholesky", "det"):
    function(getattr(np.linalg, _name))(partial(_factorised, _name.title()))


@function(np.cov)
def _cov(t: Trace, m: Value, *, rowvar: Value = TRUE) -> Value:
    data, g = fixed_data(t, m), t.g
    if len(data.shape) != 2 or min(data.shape) < 2 or data.dtype.kind == "c":
        raise unsupported_call("`np.cov` is compiled only for a real matrix")
    order = [0, 1] if static(t, rowvar) else [1, 0]
    x = ArrayData.dense(g.transpose(convert(t, data, FLOAT), order))
    centred = ufuncs.apply(t, np.subtract, x, ReductionCall(t, x, LAST, TRUE).mean())
    transposed = ArrayData.dense(g.transpose(centred.symbol, [1, 0]))
    product = products.matrix_product(t, centred, transposed)
    return value_of(t, ufuncs.apply(t, np.multiply, product, literal(t, 1 / (x.shape[1] - 1))))
