"""Under fast numerics, elementwise ops use XLA's own functions, which are close to NumPy's."""

import pytest

from tests.ops.test_elementwise_ops import inexact_ufuncs

MAX_ULPS = 64


@pytest.mark.parametrize("dtype", "fdD")
def test_ufuncs_are_close_to_numpy(batch, samples, dtype):
    operands = [samples.ordinary(dtype, (1000,)) for _ in range(2)]
    for ufunc, op in inexact_ufuncs(dtype):
        batch.add(op.name, *operands[: ufunc.nin])
    for outcome in batch.run(exact=False):
        got, expected = outcome.compiled, outcome.host
        if outcome.op.name.startswith("Logaddexp"):  # Near zero its two terms cancel.
            got, expected = got + 20, expected + 20
        assert samples.ulps(got, expected)[~outcome.flagged].max() <= MAX_ULPS, outcome.label
