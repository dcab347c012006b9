"""Objects that outlast a launch, data that no definition covers, and the order of arguments."""

import pytest

from tests.frontends.differential import compiled, run_both
from tests.frontends.libraries.test_library_calls import SETUP, program, stays_in_python
from xla_launch.metrics.events import Reason


@pytest.mark.parametrize(
    "made", ["interpolate.CubicSpline(grid, v[::-1])", "stats.multivariate_normal(grid, v).pdf"]
)
def test_a_kept_object_is_not_made_of_an_array_as_it_was_before_the_launch(made):
    source = program(f"v[11] = s\nf = {made}\nz = f(s)", "v = np.ones(12)") + "f = f(0.01)"
    stays_in_python(source, "an object is kept")


def test_an_object_that_is_not_kept_may_be_made_of_an_array_that_changes():
    body = "v[0] = s\ny = interpolate.CubicSpline(grid, v)(s), stats.norm(v, 2).pdf(s)"
    compiled(program(body, "v = np.ones(12)"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "np.median(holes * i)",
        "np.interp(0.01 * i, data[0], grid)",
        "stats.norm.pdf(i, 0, -grid - 1)",
    ],
)
def test_data_that_is_always_outside_a_definition_gets_the_real_function(call):
    loop = (
        f"holes = np.append(grid, np.nan)\nout = []\nfor i in range(5000):\n    out.append({call})"
    )
    report = run_both(SETUP + loop)
    assert 0 < report.fallbacks[Reason.RUNTIME_CHECK] < 20
    assert report.launches > report.fallbacks[Reason.RUNTIME_CHECK]


def test_a_lone_starred_argument_is_unpacked_after_the_keywords():
    before = "def bump(u):\n    u[0] += 1\n    return 2.0\nadd = lambda a, b, k: (a + b) * k"
    compiled(program("u = x[:2]\ny = add(*u, k=bump(u))", before))
