"""Which replies meet which `expected`."""

import pytest

from guanaco_assets.submission.expected import read_expected
from guanaco_assets.submission.reply import Reply, ToolCall

PERSON = {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}}
# Each with replies that are right, and replies that are wrong.
ANSWERS = [
    ("New York", ["new york", " New\n York. ", "NEW\u00a0YORK ."], ["New York City", "NewYork", "New York?", ""]),
    ("Café.", ["cafe\u0301", "CAFÉ."], ["Cafe"]),
    ("3.5", ["3.5."], ["35", "3.50"]),
    (True, ["True."], ["1"]),
    ({"equals": ""}, [""], ["No"]),
    ('{"a": 1, "b": [2]}', ['```json\n{"b":[2],"a":1}\n```'], ['{"a": 1}', '{"a": 1, "b": [2], "c": 3}']),
    ({"contains": "the Seine."}, ["It is THE  seine, in Paris"], ["Seine"]),
    ({"contains": "A."}, ["It is A", "(a) is right"], ["The answer is B"]),
    (0.5, [r"$\boxed{\frac{1}{2}}$", r"\dfrac{2}{4}"], [r"\boxed{\frac{1}{3}}"]),
    (2, [r"\boxed{2 \text{ cm}^3}"], [r"\boxed{\frac{1}{2}}", "25 m^2", r"\boxed{42 \text{ cm}^2}"]),
    (-1000, [r"\boxed{-1{,}000}", r"-1,\!000", "\u20131000"], ["0"]),
    ({"json_schema": {"name": "person", "schema": PERSON}}, ['```json\n{"age": 3}\n```\n```\n1\n```'], ["3"]),
    ({"contains": ["red", 7]}, ["7 Red ones"], ["red", "7"]),
    ({"regex": r"(?m)^Answer: [A-D]$"}, ["So.\nAnswer: B\nDone"], ["answer: B", "Answer: E"]),
    (1234.5, ["$1,234.50", "3 times 411.5 is 1234.5.", "1.2345e3", r"\boxed{1234.5} after 2 steps"], ["-1234.5", "x"]),
    ({"number": 4}, ["pages 3-4", "1,2,3,4", "4.0", "It is 8/2."], ["4 or 5", "14", "0.4", ".4", "4/0", "1/4"]),
    ({"number": "-5"}, ["\u22125", "x = -5", "-$5"], ["5", "10-5"]),
    ({"number": 0}, ["0"], ["0.0001", "none"]),
    ({"number": 12345678901}, ["12,345,678,901"], ["12345678902"]),
    ({"number": 3.14, "tolerance": 0.01}, ["3.15", "3.13"], ["3.16", "9" * 5000]),
    (
        {"json": {"n": 1, "to": {"city": "Oslo"}, "tags": ["a"], "note": None}},
        [
            '{"n": 1.0, "to": {"city": "Oslo", "zip": 1}, "tags": ["a"], "note": null, "more": 2}',
            'Here:\n```JSON\n{"n": 1, "to": {"city": "Oslo"}, "tags": ["a"], "note": null}\n```\nEnjoy!',
            '```{"n": 1, "to": {"city": "Oslo"}, "tags": ["a"], "note": null}```',
        ],
        [
            '{"n": true, "to": {"city": "Oslo"}, "tags": ["a"], "note": null}',
            '{"n": "1", "to": {"city": "Oslo"}, "tags": ["a"], "note": null}',
            '{"n": 1, "to": {"city": "oslo"}, "tags": ["a"], "note": null}',
            '{"n": 1, "to": {"city": "Oslo"}, "tags": ["a", "b"], "note": null}',
            '{"n": 1, "to": {"city": "Oslo"}, "tags": ["a"]}',
            '{"n": 1, "to": {"city": "Os',
            "[" * 100_000,
        ],
    ),
    ({"json": '{"n": 1}'}, ['{"n": 1}'], ["[1]", "null"]),
    ({"json_schema": PERSON}, ['```\n{"age": 3}\n```'], ['{"age": "3"}', "{}", "age: 3"]),
    ({"equals": "yes", "regex": None, "json": None}, ["Yes"], ["No"]),  # As a column of Parquet has it.
]


@pytest.mark.parametrize(("given", "right", "wrong"), ANSWERS, ids=lambda value: str(value)[:20])
def test_a_reply_is_right_or_wrong(given, right, wrong):
    expected = read_expected(given)
    assert [text for text in [*right, *wrong] if expected.miss(Reply(text)) is None] == right


def test_thinking_is_no_answer():
    assert (
        read_expected({"contains": "Oslo"}).miss(Reply("Bergen", thinking="Oslo?")) == 'Expected it to contain "Oslo".'
    )


@pytest.mark.parametrize(
    "given",
    [
        {"name": "tide", "arguments": {"port": "Hull"}},
        {"type": "function", "function": {"name": "tide", "arguments": '{"port": "Hull"}'}},
    ],
)
def test_one_of_the_calls_must_have_the_name_and_the_arguments(given):
    def miss(*calls):
        return read_expected({"tool_call": given}).miss(
            Reply("", tool_calls=tuple(ToolCall("1", *one) for one in calls))
        )

    assert miss(("tide", '{"port": "Leith"}'), ("tide", '{"day": 2, "port": "Hull"}')) is None
    assert miss(("tide", '{"port": "Leith"}')) == 'Expected arguments.port to be "Hull", and it is "Leith".'
    assert miss(("wind", '{"port": "Hull"}')) == miss() == 'Expected a call of tide with {"port": "Hull"}.'
    assert miss(("tide", '{"port": "Hu'))


@pytest.mark.parametrize("given", [None, "", " ", {}, {"json": None}])
def test_an_empty_cell_expects_nothing(given):
    assert read_expected(given) is None


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (["a", "b"], "should be a text, or a mapping"),
        ({"contain": "a"}, "Did you mean contains"),
        ({"city": "Oslo"}, 'write {"json"'),
        ({"equals": "a", "regex": "a"}, "only one"),
        ({"contains": ""}, "any reply would be right"),
        ({"regex": "("}, "no regular expression"),
        ({"number": "many"}, "should be a number"),
        ({"number": True}, "should be a number"),
        (float("nan"), "should be a number"),
        ({"json": "Oslo"}, "fields that must match"),
        ({"json_schema": {"type": "thing"}}, "no JSON schema"),
        ({"json_schema": {"name": "string", "count": "integer"}}, "has no rule"),
        ({"json_schema": "{"}, "no JSON schema"),
        ({"tool_call": {"name": "tide", "args": {"port": "Hull"}}}, "should be like"),
    ],
)
def test_a_fault_gives_its_fix(given, said):
    with pytest.raises(ValueError, match=said):
        read_expected(given)


def test_a_check_that_cannot_be_made_is_no_wrong_answer(monkeypatch):
    monkeypatch.setattr("guanaco_assets.submission.expected._REGEX_SECONDS", 0.01)
    with pytest.raises(ValueError, match="Simplify it"):
        read_expected({"regex": "(a|a)+$"}).miss(Reply("a" * 5000 + "!"))
    with pytest.raises(ValueError, match="cannot be used"):
        read_expected({"json_schema": {"$ref": "elsewhere.json"}}).miss(Reply("{}"))
