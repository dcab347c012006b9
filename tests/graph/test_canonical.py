import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from xla_launch.graph import (
    Function,
    Graph,
    Location,
    Node,
    Output,
    Shape,
    canonicalize,
    fingerprint,
)


def node(name, op, *inputs, **attrs):
    return Node(name, op, tuple(map(Output, inputs)), attrs)


X, Y = node("x", "Placeholder"), node("y", "Placeholder")
A, B, C = node("a", "Sin", "x"), node("b", "Cos", "y"), node("c", "Subtract", "a", "b")


def function_of(*nodes, parameters=("x", "y"), results=("c",)):
    return Function(Graph([X, Y, *nodes]), parameters, tuple(map(Output, results)))


BASE = function_of(A, B, C)


def test_attributes_are_sorted():
    assert canonicalize("f", {}) == "f[]"
    attrs = {"b": 1, "a": "s", "T": np.dtype("int8"), "s": Shape((2, 3)), "l": (2, 3)}
    assert canonicalize("f", attrs) == "f[T=int8,a='s',b=1,l={2,3},s=(2,3)]"


def test_different_values_have_different_strings():
    square = np.arange(4).reshape(2, 2)
    long = np.zeros(5000)
    values = [
        *(0, 0.0, -0.0, False, 1, 1.0, 1 + 2**-52, True, "1", "1,b=2"),
        *("int8", np.dtype("int8"), np.dtype("<i4"), np.dtype(">i4")),
        *((), Shape(()), (1,), Shape((1,)), (1, 2), ((1,), 2), ("1,2",), ("1", "2")),
        *(square, square.T, square.ravel(), square.view("float64"), np.array(0.0), np.array(-0.0)),
        *(long, np.where(np.arange(5000) == 2500, 1, long), BASE, function_of(A, results="a")),
    ]
    assert len({canonicalize("f", {"a": value}) for value in values}) == len(values)


def test_memory_order_does_not_count():
    square = np.arange(4).reshape(2, 2)
    assert canonicalize("f", {"a": square}) == canonicalize("f", {"a": np.asfortranarray(square)})


def test_names_lines_and_stored_order_do_not_count():
    first = replace(node("p", "Cos", "y"), location=Location("other.py", 9))
    other = function_of(first, node("q", "Sin", "x"), node("r", "Subtract", "q", "p"), results="r")
    assert replace(other, given_name="other").fingerprint == BASE.fingerprint


@pytest.mark.parametrize(
    "other",
    [
        function_of(A, B, node("c", "Add", "a", "b")),
        function_of(A, B, node("c", "Subtract", "b", "a")),
        function_of(A, B, node("c", "Subtract", "a", "b", axis=0)),
        function_of(A, B, replace(C, inputs=(Output("a", 1), Output("b")))),
        function_of(A, replace(B, control_inputs=("a",)), C),
        function_of(A, B, C, node("d", "Print", "a")),
        function_of(A, B, C, parameters=("y", "x")),
        function_of(A, B, C, results="ca"),
        function_of(A, B, C, results="a"),
    ],
)
def test_any_change_of_structure_changes_the_fingerprint(other):
    assert other.fingerprint != BASE.fingerprint


@pytest.mark.parametrize("change", [{"device": "cpu:1"}, {"attrs": {"_XlaScope": "s"}}])
def test_annotations_count_only_on_request_also_in_callees(change):
    pair = [BASE, function_of(A, B, replace(C, **change))]
    callers = [function_of(node("c", "Call", "x", "y", function=f)) for f in pair]
    for plain, marked in (pair, callers):
        assert fingerprint(plain) == fingerprint(marked)
        assert fingerprint(plain, annotated=True) != fingerprint(marked, annotated=True)


def test_the_stored_order_of_nodes_with_effects_counts_on_request():
    # Stateful nodes run in stored order, so these two need different plans.
    first, second = (function_of(*nodes, C) for nodes in ((A, B), (B, A)))
    assert fingerprint(first, annotated=True) != fingerprint(second, annotated=True)


def test_a_deep_function_needs_no_recursion():
    nodes = [node(f"n{i}", "Sin", f"n{i - 1}" if i else "x") for i in range(5000)]
    first, second = (function_of(*nodes, results=[name]) for name in ("n4999", "n4998"))
    assert first.fingerprint != second.fingerprint


def test_the_fingerprint_is_the_same_in_another_process():
    script = f"import runpy; print(runpy.run_path({__file__!r})['BASE'].fingerprint)"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == BASE.fingerprint
