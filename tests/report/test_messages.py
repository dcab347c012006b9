"""Every message is in the user's words, and has advice for its own cause."""

import re
from dataclasses import fields

import numpy as np
import pytest

import xla_launch
from tests.report import messages
from xla_launch.frontends.numpy.dispatch import tracing  # noqa: F401
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.report.reasons import GUIDANCE
from xla_launch.settings import Settings

JARGON = re.compile(
    r"\b(phis?|gated|buffers?|handles?|pools?|(re)?trac(es?|ed|ing)|slots?|choices?|tensors?"
    r"|symbols?|symbolic|guard(s|ed)?|carr(y|ies|ied)|peel\w*|static|lanes?|capacity|ragged"
    r"|regions?|commit\w*|compounds?|unroll\w*|deopt\w*|specializ\w+|hooks?|live-outs?|predicate"
    r"|side exits?|host values?|launch(es|ed)?)\b",
    re.IGNORECASE,
)
# A graph's user knows its terms.
GRAPH_MODULES = ("engine/", "runtime/polymorphic_plan.py", "runtime/policy/graphs.py")
# The advice for these fits every cause. So does that for a call, if the message names the call.
SELF_EXPLAINING = {
    "WOULD_RAISE", "ERROR_STATE", "MEGAMORPHIC", "TOO_SMALL", "NO_GAIN", "SLOWER", "COMPILE_ERROR",
    "LAUNCH_ERROR", "CHECK_FAILED", "INTERNAL_ERROR",
}  # fmt: skip
VERBS_OF_NO_HELP = ("nothing", "none", "n/a", "unsupported", "not ", "it ", "this ", "the ", "an? ")


def texts():
    found = [(x.place, text) for x in messages.collect() for text in x.details + x.advice]
    return found + [(str(reason), x.advice) for reason, x in GUIDANCE.items()]


@pytest.mark.slow
def test_the_messages_are_found():
    found = {text for _, text in texts()}
    assert len(found) > 500
    assert {"{} is not compiled", "an index is out of range", "importing"} <= found


def test_no_message_has_our_jargon():
    prose = [(x, re.sub(r"`[^`]*`|xla-launch", "", text)) for x, text in texts()]
    assert not [x for x in prose if JARGON.search(x[1]) and not x[0].startswith(GRAPH_MODULES)]


def test_no_message_names_a_function_or_a_class_of_ours():
    public = {*xla_launch.__all__, *(x.name for x in fields(Settings)), *dir(np), "Generator"}
    ours = {x for x in messages.our_names() if re.search(r"[a-z]_|^_[a-z]|[a-z][A-Z]", x)} - public
    # After a dot, or before a call, a name is a library's.
    words = [(x, re.findall(r"(?<![.\w])\w+(?![\w(])", text)) for x, text in texts()]
    assert not [(x, word) for x, found in words for word in found if word in ours]


def test_a_refusal_has_advice_of_its_own_unless_its_reason_says_it_all():
    def needs_advice(message):
        if message.reason == "UNSUPPORTED_CALL":
            return not all(re.search(r"`|^\{\}|these arguments", x) for x in message.details)
        is_for_graphs = message.place.startswith(GRAPH_MODULES)
        return message.reason and message.reason not in SELF_EXPLAINING and not is_for_graphs

    assert not [
        (x.place, x.details) for x in messages.collect() if needs_advice(x) and not x.advice
    ]


def test_advice_is_something_to_do():
    advice = [text for x in messages.collect() for text in x.advice]
    advice += [x.advice for x in GUIDANCE.values()]
    is_bad = re.compile(rf"^({'|'.join(VERBS_OF_NO_HELP)}|[A-Z])|\.$|^$").search
    assert not [text for text in advice if is_bad(text)]


def test_no_value_is_described_by_a_class_of_ours():
    def subclasses(kind):
        return [x for child in kind.__subclasses__() for x in (child, *subclasses(child))]

    described = values.HostValue, values.Deferred, values.Scalar, values.TupleValue
    described += values.ArrayValue, values.Gated, values.Compound
    nouns = {
        kind.__name__: values.describe(object.__new__(kind))
        for kind in subclasses(values.Value)
        if not issubclass(kind, described)
    }
    assert nouns and not [x for x in nouns.values() if JARGON.search(x)]
    assert "closure" not in nouns["Closure"] and "marker" not in nouns["Marker"]
    either = values.Gated(((True, values.NONE), (True, values.HostValue("fast"))))
    assert values.describe(either) == "None or a value of type str"
