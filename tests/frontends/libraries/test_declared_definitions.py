"""`xla_launch.define`, by which a script gives its own function a definition."""

import pytest

import xla_launch
from tests.frontends.differential import compiled, run_both
from xla_launch.frontends import declarations

# The tracer cannot follow `eval`, so only a definition lets this compile.
TARGET = """
import xla_launch
def energy(x, k=2):
    return eval("k * np.sqrt(x).sum()")
v = np.linspace(1, 2, 7)
"""
LOOP = """
for i in range(9):
    v = v + 1 / energy(v, k=i + 1)
"""


@pytest.fixture(autouse=True)
def _own_declarations(monkeypatch):
    monkeypatch.setattr(declarations, "DEFINED", {})


def defined_as(body):
    return f"{TARGET}@xla_launch.define(energy)\ndef _(x, k=2):\n    {body}\n"


def test_the_definition_is_traced_in_place_of_its_target():
    assert compiled(defined_as("return k * np.sqrt(x).sum()") + LOOP).regions == {("loop", 12)}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return np.sqrt(k * k * x).sum()", "in place of"),
        ("return float(k * np.sqrt(x).sum())", "gives a float in place of a float64"),
        ("return k * np.sqrt(np.abs(x)).sum()", "is silent where that warns"),
        ("x[0] += 0.5; x[0] -= 0.25; return k * np.sqrt(x).sum()", "changes an argument"),
        ("return k * np.sqrt(y).sum()", "raises NameError"),
    ],
)
def test_a_definition_that_differs_is_refused(body, words):
    report = run_both(defined_as(body) + LOOP)
    (refusal,) = {x.detail for x in report.refusals if x.line == 13}
    assert "the definition of `energy` differs" in refusal and words in refusal
    assert ("loop", 12) not in report.regions


def test_what_the_definition_rejects_is_left_to_the_target():
    body = "assert x[0] < 1.15 or x[0] > 1.2; return k * np.sqrt(x).sum()"
    assert ("loop", 12) in run_both(defined_as(body) + LOOP).regions


def test_a_method_and_a_function_in_c_can_be_defined():
    compiled("""
import operator, xla_launch
class Spring:
    def __init__(self):
        self.k = 3.0
    def force(self, x):
        return eval("-self.k * x")
xla_launch.define(Spring.force)(lambda self, x: -self.k * x)
negate = operator.methodcaller("__neg__")
@xla_launch.define(negate)
def _(x):
    return -x
spring, v = Spring(), np.ones(4)
for i in range(9):
    v = negate(v + spring.force(v) / 7)
""")


def test_bad_arguments_are_explained():
    with pytest.raises(TypeError, match="function that is to be defined"):
        xla_launch.define("energy")
    with pytest.raises(TypeError, match="from its class"):
        xla_launch.define(pytest.MonkeyPatch().undo)
    with pytest.raises(TypeError, match="written in Python"):
        xla_launch.define(defined_as)(abs)
    with pytest.raises(ValueError, match="its own definition"):
        xla_launch.define(defined_as)(defined_as)
