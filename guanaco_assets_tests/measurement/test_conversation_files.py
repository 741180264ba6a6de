"""Conversation files as teams have them: their forms, formats and limits."""

import gzip
import json
import os
import re
from itertools import count, product
from pathlib import Path

import duckdb
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin import doctor
from guanaco_assets.measurement import data_files
from guanaco_assets.measurement.judges.accuracy import read_labelled
from guanaco_assets.measurement.replies.conversations import current_set, load_conversation_set, load_conversations
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.expected import Expected
from guanaco_assets_tests.harness import Site

GOLDEN = Path(__file__).with_name("golden")
ROOT = Path(__file__).parents[2]


@pytest.fixture
def write(tmp_path):
    numbers = count()

    def written(content, suffix=".jsonl"):
        text = "\n".join(map(json.dumps, content)) if isinstance(content, list) else content
        file = tmp_path / f"{next(numbers)}{suffix}"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    return written


def said(*turns):
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


def shared(*turns):
    return [{"from": who, "value": text} for who, text in turns]


def parquet(file, query):
    quoted = str(file).replace("'", "''")
    duckdb.connect().execute(f"COPY ({query}) TO '{quoted}' (FORMAT parquet, COMPRESSION zstd)")
    return file


def by_id(file):
    return {entry.id: entry for entry in load_conversation_set(file).entries}


WHOLE = said("s:Be brief.", "u:Hi", "a:Hello", "u:Plural:\nox")
TURNS = [("human", "Hi"), ("gpt", "Hello"), ("human", "Plural:\nox"), ("gpt", "oxen")]


@pytest.mark.parametrize(
    "row",
    [
        {"system": "Be brief.", "messages": WHOLE[1:] + said("a:oxen")},
        {"system": "Be brief.", "messages": WHOLE + said("a:oxen")},
        {"system": [{"type": "text", "text": "Be brief."}], "messages": WHOLE[1:] + said("a:oxen")},
        {"messages": [*WHOLE[:3], {"role": "user", "content": ["Plural:", "ox"]}, *said("a:oxen")], "system": None},
        {"conversations": shared(("system", "Be brief."), *TURNS)},
        {"conversations": shared(*TURNS), "system": "Be brief.", "tools": ""},
        {"conversation": WHOLE + said("a:oxen")},
        {
            "instruction": "Plural:",
            "input": "ox",
            "output": "oxen",
            "system": "Be brief.",
            "history": [["Hi", "Hello"]],
        },
        {"instruction": "Plural:\nox", "input": "", "output": "oxen", "history": WHOLE[:3]},
        {"prompt": WHOLE, "completion": said("a:oxen", "u:Thanks")},
        {"prompt": WHOLE, "completion": "oxen", "expected": float("nan")},
        {"input": WHOLE, "output": "oxen"},
    ],
)
def test_every_form_gives_the_same_case(write, row):
    found = load_conversation_set(write([row]))
    [entry] = found.entries
    assert (as_messages(entry.conversation), entry.reference, entry.expected) == (WHOLE, "oxen", None)
    assert found.version == load_conversation_set(write([{"messages": WHOLE + said("a:oxen")}])).version
    assert found.notes == ()


def test_a_system_prompt_goes_before_any_other(write):
    rows = [
        {"system": "One.", "messages": said("s:Two.", "u:Hi")},
        {"system": "One.", "memory": "Two.", "chat_history": [{"sender": "You", "message": "Hi"}]},
    ]
    assert [chat.memory for chat in load_conversations(write(rows))] == ["One.\nTwo."] * 2


def test_plain_rows_are_read_as_the_models_would_read_them(write):
    """A `bot_name` takes a row off the quick path."""
    turns = ["s:", 's:Zoë "\\\x01\u2028🦙', "u:", "u:Hi", "a:", "a:Ho"]
    chats = [said(*some) for size in (2, 3) for some in product(turns, repeat=size)]
    rows = [{"messages": chat, "system": system} for chat in chats for system in ("", "Be brief.")]
    slow = load_conversation_set(write([row | {"bot_name": "Assistant"} for row in rows]))
    assert load_conversation_set(write(rows)) == slow


def test_versions_and_ids_are_those_that_stored_replies_have():
    """The first file's are from the release ee08eb5, which had no tools."""
    found = load_conversation_set(GOLDEN / "conversations-plain.jsonl")
    assert found.version == "f8360d417f09"
    assert [entry.id for entry in found.entries] == [
        *("twice-3e4dd9a9746e", "twice-401e03a3da72", "446d27c72fce", "6349bbdaabab", "6349bbdaabab"),
        *("984608651e46", "a43e2351612e", "7", "d6dbf9cd244f"),
    ]
    assert current_set(GOLDEN / "conversations-tools.jsonl") == ("c00ce676dcc9", 0, "ac86326d9ec1")


def test_expected_and_category_change_neither_the_version_nor_the_id(write):
    bare, labelled = (write([{"prompt": "2+2?"} | more]) for more in ({}, {"expected": "4", "category": "sums"}))
    assert (current_set(bare).version, by_id(bare).keys()) == (current_set(labelled).version, by_id(labelled).keys())
    assert current_set(labelled).expected_version


def test_sharegpts_calls_and_observations_become_paired_tool_turns(write):
    call = json.dumps([{"name": "tide", "arguments": {"port": "Bodø"}}, {"name": "wind"}])
    turns = shared(("human", "Sail?"), ("function_call", call), ("observation", "14:05"), ("observation", "Calm"))
    [chat] = load_conversations(write([{"conversations": turns, "tools": '[{"name": "tide"}]'}]))
    _, called, *results = chat.chat_history
    assert [(one.name, one.arguments) for one in called.tool_calls] == [("tide", '{"port": "Bodø"}'), ("wind", "{}")]
    assert [one.tool_call_id for one in results] == [one.id for one in called.tool_calls] == ["call00001", "call00002"]
    assert chat.tools == [{"type": "function", "function": {"name": "tide"}}]


@pytest.mark.parametrize(
    ("calls", "results", "answers"),
    [
        ([("a", None), ("b", None)], [("b", None), ("a", None)], [1, 0]),
        ([("a", None), ("b", None)], [(None, None), ("a", None)], [1, 0]),
        ([("a", None), ("a", None), ("b", None)], [("a", None), ("a", None)], [0, 1]),
        ([("a", "call00001"), ("a", None)], [("a", None), ("a", "call00001")], [1, 0]),
        ([("a", "x"), ("b", "y")], [(None, None), (None, None)], [0, 1]),
        ([("a", None)], [(None, "x")], [0]),
    ],
)
def test_results_without_ids_are_paired_with_their_calls(write, calls, results, answers):
    called = [{"id": one, "function": {"name": name, "arguments": {}}} for name, one in calls]
    told = [{"role": "tool", "name": name, "tool_call_id": one, "content": "Done"} for name, one in results]
    [chat] = load_conversations(
        write([{"messages": [*said("u:Go"), {"role": "assistant", "tool_calls": called}, *told]}])
    )
    ids = [call.id for call in chat.chat_history[1].tool_calls]
    assert len(set(filter(None, ids))) == len(calls)
    assert [ids.index(turn.tool_call_id) for turn in chat.chat_history[2:]] == answers


CSV = """id,prompt,expected,category,system
007,"Bond's number,
please",007,films,Be brief.
b,  Namibia's code?,NA,,
c,# Coffee,"{""contains"": ""café""}",,
d,"{""a"": 1}","{""city"": ""Oslo""}",,
e,=1+1,,,
"""
ROWS = [
    {"id": "007", "prompt": "Bond's number,\nplease", "expected": "007", "category": "films", "system": "Be brief."},
    {"id": "b", "prompt": "  Namibia's code?", "expected": "NA"},
    {"id": "c", "prompt": "# Coffee", "expected": {"contains": "café"}},
    {"id": "d", "prompt": '{"a": 1}', "expected": '{"city": "Oslo"}'},
    {"id": "e", "prompt": "=1+1"},
]
TABBED = CSV.replace(",", "\t").replace("number\t", "number,")
FORMATS = {
    "csv": (CSV, ".csv"),
    "excel": (CSV.replace("\n", "\r\n").replace("id,prompt", "ID,Prompt").encode("utf-8-sig"), ".csv"),
    "semicolons": (TABBED.replace("\t", ";"), ".csv"),
    "unicode text": (TABBED.encode("utf-16"), ".txt"),
    "titled": (f"Our cases\n# Columns: id,prompt,expected,category,system\n\n{CSV},,,,\n", ".csv"),
    "fenced": (f"```csv\n{CSV}```\n", ".csv"),
    "csv in gzip": (gzip.compress(CSV.encode()), ".csv.gz"),
    "array": (json.dumps(ROWS), ".json"),
    "fenced array": (f"```json\n{json.dumps(ROWS, indent=2)}\n```\n", ".json"),
    "indented objects": ("\n".join(json.dumps(row, indent=2) for row in ROWS), ".jsonl"),
    "lines in gzip": (gzip.compress("\n".join(map(json.dumps, ROWS)).encode()), ".gz"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_cases(write, name):
    file = write(*FORMATS[name])
    assert load_conversation_set(file) == load_conversation_set(write(ROWS))
    assert by_id(file)["007"].expected == Expected("equals", "007")


def test_a_table_of_one_column_and_a_cell_of_messages(write):
    asked = load_conversations(write("prompt\n# Title\nYes, or no?\n", ".tsv"))
    assert [as_messages(chat) for chat in asked] == [said("u:# Title"), said("u:Yes, or no?")]
    for heading in ("messages", "prompt"):
        assert as_messages(*load_conversations(write(f"{heading}\n{json.dumps(WHOLE)}", ".tsv"))) == WHOLE


def test_parquets_text_cells_are_read_as_a_tables_are(write, tmp_path):
    file = parquet(tmp_path / "it's [1]*.parquet", f"FROM read_csv('{write(CSV, '.csv')}', all_varchar = true)")
    assert load_conversation_set(file) == load_conversation_set(write(ROWS))


def test_the_nulls_that_fill_parquets_structs_are_dropped(write, tmp_path):
    def row(name, key):
        schema = {"type": "object", "properties": {key: {"type": "string"}}}
        call = {"id": "1", "function": {"name": name, "arguments": {key: "x"}}}
        messages = [*said("u:Go"), {"role": "assistant", "tool_calls": [call]}, *said("u:And?")]
        return {"id": name, "messages": messages, "tools": [{"name": name, "parameters": schema}]}

    rows = [row("a", "city") | {"expected": {"json": {"city": "Oslo", "tags": ["x", None]}}}, row("b", "day")]
    rows += [row("c", "port") | {"expected": {"json": {"n": 1}}}, row("d", "n") | {"expected": {"contains": "x"}}]
    file = parquet(tmp_path / "cases.parquet", f"FROM read_json('{write(rows)}', map_inference_threshold = -1)")
    assert load_conversation_set(file) == load_conversation_set(write(rows))
    assert by_id(file)["c"].expected == Expected("json", {"n": 1})


def test_parquets_other_types_become_jsons(tmp_path):
    cells = "DATE '2026-01-31' AS id, 'Hi'::BLOB AS prompt, {'json': MAP {'sum': 1.50}} AS expected, now() AS made"
    entry = by_id(parquet(tmp_path / "cases.parquet", f"SELECT {cells}"))["2026-01-31"]
    assert (as_messages(entry.conversation), entry.expected) == (said("u:Hi"), Expected("json", {"sum": 1.5}))


def test_a_null_in_parquets_json_is_kept(tmp_path):
    query = """SELECT 'a' AS id, 'Hi' AS prompt, '{"json": {"error": null}}'::JSON AS expected"""
    assert by_id(parquet(tmp_path / "cases.parquet", query))["a"].expected == Expected("json", {"error": None})


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (
            {"prompt": "Hi", "expected": {"contians": "x"}},
            'expected: has the key "contians".*Did you mean contains\\?$',
        ),
        ({"prompt": "Hi", "expected": {"regex": "("}}, "expected: regex: is no regular expression"),
        ({"prompt": "Hi", "excepted": "x"}, r"unknown key 'excepted'\. Did you mean expected\?"),
        ({"prompt": "Hi", "mesages": said("u:Ho")}, r"unknown key 'mesages'\. Did you mean messages\?"),
        ({"promt": "Hi"}, r"unknown key 'promt'\. Did you mean prompt\?"),
        ({"prompt": " "}, "prompt: is empty"),
        ({"prompt": "Hi", "system": 3}, "system: should be the text"),
        ({"prompt": "Hi", "completion": said("u:Ho")}, "completion: should be text, or a list"),
        ({"instruction": "Hi", "history": [["Ho"]]}, "history: should be a list of pairs"),
        ({"conversations": shared(("robot", "Hi"))}, r"conversations\.0\.from: should be human, gpt"),
        ({"conversations": [{"from": "human"}]}, r"conversations\.0\.value: is required"),
        ({"conversations": shared(("gpt", "Hi"))}, "conversations holds only the assistant's reply"),
        ({"conversations": shared(("function_call", "tide()"))}, r"conversations\.0\.value: should be JSON like"),
    ],
)
def test_a_fault_names_the_file_and_the_line(write, row, fault):
    file = write([{"prompt": "Hi"}, row])
    with pytest.raises(RefusedError, match=f"^{re.escape(str(file))}, line 2: {fault}"):
        load_conversation_set(file)


@pytest.mark.parametrize(
    ("content", "suffix", "fault"),
    [
        ("question,answer\nHi,Ho\n", ".csv", "line 1: There is no header.*a prompt column"),
        ("prompt,Prompt\nHi,Ho\n", ".csv", "line 1: Two columns are called prompt"),
        ("prompt\nYes, or no?\n", ".csv", "line 2: It has more cells than the header"),
        ('prompt,expected\n"a\nb",c\nd,"{""number"": ""many""}"\n', ".csv", "line 4: expected: number: should be"),
        ("prompt\n[{'role': 'user'}]\n", ".csv", "line 2: prompt: not valid JSON"),
        ("prompt\nHi\nCafé\n".encode("cp1252"), ".csv", "line 3: the text is not UTF-8"),
        (b"PK\x03\x04\0\0", ".xlsx", "not a text file.*export it as JSON Lines or CSV"),
        (gzip.compress(CSV.encode())[:-20], ".csv.gz", "cannot be unpacked"),
        (b"PAR1 and no more", ".parquet", "as Parquet, cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith(".") else "",
)
def test_a_fault_of_the_format_is_named(write, content, suffix, fault):
    with pytest.raises(RefusedError, match=fault):
        load_conversation_set(write(content, suffix))


def test_unused_fields_are_named_once(write):
    row = {"messages": [{"role": "user", "content": "Hi", "weight": 1, "x": None}], "target": "Ho", "category_id": 1}
    assert load_conversation_set(write([row] * 3)).notes == (
        '0.jsonl has fields that are not used: "target", "category_id", "messages[].weight".',
        'Only "expected" is scored, so rename "target" if it holds the right answers.',
    )
    [note] = load_conversation_set(write([{"prompt": "Hi", f"\x1b{n}" + "x" * 999: 1} for n in range(50)])).notes
    assert (note.endswith(" and 40 more."), len(note) < 600, "\x1b" in note) == (True, True, False)
    assert load_conversation_set().notes == ()


def test_doctor_warns_of_unused_fields(write, tmp_path):
    file = write("prompt,expected,Remarks\nHi,Ho,Checked\nBye,,\n", ".csv")
    with Site(tmp_path / "site", conversations_file=file) as site:
        finding = doctor._finding(doctor._conversations, site.installation)
    detail = '2, of which 1 have `expected`. 0.csv has a field that is not used: "Remarks".'
    assert (finding.outcome, finding.detail) == ("warning", detail)


@pytest.mark.parametrize(
    ("text", "suffix", "place"),
    [
        ('{"prompt": "Hi"}\n{"prompt": "%s"}', ".jsonl", "line 2"),
        ('[{"prompt": "Hi"}, {"prompt": "%s"}]', ".json", "item 2"),
        ("prompt\n%s", ".csv", "line 2"),
    ],
)
def test_a_long_prompt_is_read_and_too_long_a_one_is_refused(write, text, suffix, place):
    assert len(load_conversations(write(text % ("a" * 9_000_000), suffix))[-1].chat_history[0].message) == 9_000_000
    with pytest.raises(RefusedError, match=f"{place}: It is over the limit of 10 MB"):
        load_conversation_set(write(text % ("a" * 10_000_001), suffix))


def test_too_large_a_file_is_refused_for_every_reader(write, tmp_path):
    with (sparse := tmp_path / "sparse.jsonl").open("wb") as file:
        file.truncate(500_000_001)
    bomb = write(gzip.compress(b"\n" * 10_000_000) * 51, ".jsonl.gz")
    for read, path in ((read_labelled, sparse), (load_conversation_set, bomb)):
        with pytest.raises(RefusedError, match="is over the limit of 500 MB, unpacked"):
            read(path)


def test_too_many_rows_are_refused_before_any_is_read(write, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_ROWS", 3)
    with pytest.raises(RefusedError, match="line 4: The file is over the limit of 3 rows"):
        load_conversation_set(write([{}] * 4))


@pytest.mark.parametrize(
    ("query", "fault"),
    [
        ("SELECT repeat('a', 10000001) AS prompt", "row 1: It is over the limit of 10 MB"),
        ("SELECT repeat('a', 10000) AS prompt FROM range(51000)", "row 50001: The file is over the limit of 500 MB"),
        pytest.param("SELECT 'a' AS prompt, repeat([true], 21000000) AS f", "500 MB of memory", marks=pytest.mark.soak),
    ],
)
def test_a_small_parquet_file_that_unpacks_to_too_much_is_refused(tmp_path, query, fault):
    file = parquet(tmp_path / "cases.parquet", query)
    with pytest.raises(RefusedError, match=fault):
        load_conversation_set(file)


def test_a_file_is_read_once_until_it_changes(write):
    files = [write([{"prompt": text}]) for text in "ab"]
    for file in files:
        os.utime(file, (1, 1))
    first = [load_conversation_set(file) for file in files]
    assert all(load_conversation_set(file) is found for file, found in zip(files, first, strict=True))
    files[0].write_bytes(files[1].read_bytes())
    assert current_set(files[0]).version == first[1].version != first[0].version


def test_the_examples_in_the_docs_are_read(write):
    page = (ROOT / "docs" / "conversations.md").read_text()
    forms = re.findall(r"\| `(\{.*\})` \|", page)
    found = load_conversation_set(write("\n".join(forms)))
    assert (len(found.entries), found.notes) == (6, ())
    table = write(re.search(r"```csv\n(.*?)```", page, re.DOTALL).group(1), ".csv")
    assert by_id(table)["sum"].expected == Expected("number", [42, 0])
