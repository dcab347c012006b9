"""Fast numerics round differently, and keep all else: warnings, subnormals and signs of zeros."""

import numpy as np
import pytest

from tests.frontends.differential import compiled, run_both

LOOP = """
x, y = np.linspace({low}, {high}, 64), np.zeros(64)
for step in range(4):
    y = {formula}
    x = x * {growth}
"""


def loop(formula, low=1, high=2, growth=1.5):
    return LOOP.format(formula=formula, low=low, high=high, growth=growth)


def test_a_program_stays_close_to_numpy():
    source = """
        rng = np.random.default_rng(0)
        W, X, losses = rng.normal(size=(40, 40)) / 7, rng.normal(size=(20, 40)), np.zeros(20)
        for i in range(20):
            h = np.tanh(W @ X[i]) + np.sin(X[i] * 900) ** 2
            p = np.exp(h - h.max())
            z = np.cos(h + 1j * p) / np.reciprocal(p + 1j)
            losses[i] = np.log(p / p.sum()).mean() + np.hypot(h, p).prod() ** -0.5 + abs(z).sum()
    """
    compiled(source, tolerance=64, numerics="fast")


@pytest.mark.parametrize(
    "formula",
    [
        "np.log(np.exp(x * 200))",
        "np.sqrt(np.square(x * 3e153))",
        "x * 1e154 * 3e153 * 1e-200",
        "x / np.exp(x * 200)",
        "np.exp(x * 200) * np.exp(x * -200)",
        "np.tanh(np.exp(x * 200))",
        "np.minimum(x * 4e307, 1.0)",
        "np.sqrt(4 - x) ** 2",
        "np.sqrt(4 - x) * 0.0 > 1",
        "(x * 2e18).astype(np.int64) > 0",
    ],
)
def test_a_warning_is_noticed_though_algebra_would_cancel_its_cause(formula):
    report = run_both(loop(formula), tolerance=2000, numerics="fast")
    assert report.launches and report.fallbacks


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        ("x * tiny / 1000", "d"),
        ("x * tiny / 1000", "f"),
        ("x * tiny / 1024 / (tiny / 4096)", "d"),
        ("np.log(x * tiny / 1024)", "d"),
        ("np.log2(x * tiny / 1024)", "f"),
        ("np.exp(np.log(tiny) - x)", "d"),
        ("np.exp(np.log(tiny) - x)", "f"),
        ("np.exp(np.log(tiny) - x + 1j).imag", "d"),
        ("np.logaddexp(np.log(tiny) - x, 0)", "d"),
        ("np.hypot(x * tiny / 1024, tiny / 512)", "d"),
        ("np.log(1j * x * tiny / 1024 + tiny / 512).imag", "d"),
        ("np.sin(x * tiny / 1024) + np.arcsin(x * tiny / 1024)", "d"),
        ("x * (x * tiny / 1024).sum() + (x * tiny / 1024) @ x", "d"),
    ],
)
def test_subnormals_are_kept(formula, dtype):
    start = f"tiny = np.finfo('{dtype}').tiny"
    source = start + loop(formula).replace("64)", f"64, dtype='{dtype}')")
    found = compiled(source, tolerance=64, numerics="fast").variables["y"]
    exec(source, expected := {"np": np})
    np.testing.assert_allclose(found, expected["y"], 0.01 if dtype == "f" else 1e-9)
    assert found.all()


@pytest.mark.parametrize(
    "formula", ["-0.0 * x + 0.0", "0.0 - 0.0 * x", "np.outer(x, [-0.0, -0.0]).sum(1)"]
)
def test_adding_zero_clears_the_sign_of_a_zero(formula):
    compiled(loop(formula), numerics="fast")


@pytest.mark.parametrize("function", ["sin", "cos"])
def test_large_angles_are_reduced_accurately(function):
    compiled(loop(f"np.{function}(x)", 1e4, 1e5, 2), tolerance=2, numerics="fast")


@pytest.mark.parametrize("function", ["sin", "cos"])
def test_a_tiny_imaginary_part_keeps_its_digits(function):
    compiled(loop(f"np.{function}(x + 1e-20j).imag * 1e20"), tolerance=4, numerics="fast")


def test_carrying_an_error_past_an_op_changes_no_value():
    compiled(loop("np.tanh(x * 1.1e30) + np.minimum(x * 3.3e40, 0.25)"), numerics="fast")
