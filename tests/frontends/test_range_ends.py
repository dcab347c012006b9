"""Arithmetic at the ends of a float's range has Python's bits and warnings."""

import pytest

from tests.frontends.differential import compiled, run_both


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_quotient_by_a_power_of_two_is_rounded_before_an_add(dtype):
    compiled(f"""
        np.seterr(all="ignore")
        info = np.finfo("{dtype}")
        x = np.arange(40, dtype=info.dtype) * info.smallest_subnormal
        x[-1] = info.max
        def f(x, y):
            return x / 4 + y, x / 0.5 - x, x / np.full_like(x, 4) + y
        r = f(x, x[::-1].copy())
    """)


@pytest.mark.parametrize(
    ("a", "b", "formula"),
    [
        ("-1.7e308", "3e307", "np.logaddexp(x, y)"),
        ("np.finfo(float).max * (-1 + 0.2j)", "1 - 800j", "x / y"),
        ("0j", "1.7e308 - 1.7e308j", "x * y[0]"),
        ("np.float16('inf')", "np.float16(-0.0)", "x[0] // y[0]"),
    ],
)
def test_a_warning_that_the_result_does_not_show(a, b, formula):
    report = run_both(f"""
        x, y = np.full(17, {a}), np.full(17, {b})
        for i in range(2):
            x[-1] = x[-2]
            r = {formula}
    """)
    assert report.launches
