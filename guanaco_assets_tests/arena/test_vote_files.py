import json

import pytest

from guanaco_assets import rowfiles
from guanaco_assets.arena.votes import files as vote_files
from guanaco_assets.arena.votes.files import read_votes, votes_to_rate
from guanaco_assets.arena.votes.vote import Vote, parse_vote
from guanaco_assets.errors import RefusedError

VOTES = [Vote("GPT 4", "Zoë", 1), Vote("Zoë", "7", 0), Vote("7", "GPT 4", 0.5)]
CSV = "model_a,model_b,winner\nGPT 4,Zoë,model_a\nZoë,7,model_b\n7,GPT 4,tie (bothbad)\n"
RECORDS = [
    {"model_a": "GPT 4", "model_b": "Zoë", "winner": "model_a", "conversation": [{"text": "]}"}]},
    {"Winner": "model_b", "Model_A": "Zoë", "Model_B": 7, "battle_id": None},
    {"left": 7, "right": "GPT 4", "winner": "tie"},
]
FORMS = {
    "csv": CSV,
    "tsv": CSV.replace(",", "\t"),
    "semicolons": "sep=;\n" + CSV.replace(",", ";"),
    "spaces": 'model_a  model_b winner\n"GPT 4"  Zoë     left\nZoë 7 right \n7 "GPT 4" tie',
    "markdown": "|left|right|winner|\n|:--|--|--|\n| GPT 4 | Zoë | left |\n| Zoë | 7 | right |\n| 7 | GPT 4 | tie |",
    "titles and blanks": "[March] votes: left, right and winner\n,,\n\n" + CSV.replace("\n", "\n,,\n\n") + "# end",
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "letter case": "Model A,MODEL_B,Winner\nGPT 4,Zoë,Model A\nZOË,7,MODEL_B\n7,gpt 4,Tie\n",
    "by name": "winner,left,right\ngpt 4,GPT\xa04 ,Zoe\u0308\n7,Zoë,7\ndraw,7,GPT 4\n",
    "other columns": 'id,left,text,right,winner\n1,GPT 4,"a,\nb",Zoë,left\n1,Zoë,,7,right,\n1,7,,GPT 4,tie\n',
    "joined files": CSV.replace("\n7,", "\n\ufeffmodel_a,model_b,winner\n7,"),
    "json": json.dumps(RECORDS, indent=2),
    "json lines": "# March\n" + "\n\n".join(map(json.dumps, RECORDS)),
    "wrapped json": json.dumps({"month": 3, "battles": RECORDS}),
}


def read(tmp_path, content):
    file = tmp_path / "votes"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [vote for _, vote in read_votes(file)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_votes(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == VOTES


@pytest.mark.parametrize("form", ["tsv", "json"])
def test_utf16_is_read(tmp_path, form):
    assert read(tmp_path, FORMS[form].encode("utf-16")) == VOTES


@pytest.mark.parametrize("form", ["json", "json lines", "wrapped json"])
def test_json_is_read_wherever_the_reads_cut_it(tmp_path, monkeypatch, form):
    monkeypatch.setattr(vote_files, "_SNIFF_CHARACTERS", 12)
    for size in range(1, 40):
        monkeypatch.setattr(rowfiles, "_READ_CHARACTERS", size)
        assert read(tmp_path, FORMS[form]) == VOTES


def test_a_name_that_looks_like_a_comment_is_kept(tmp_path):
    assert read(tmp_path, "left,right,winner\n#1,b,left,\n# a remark\n") == [Vote("#1", "b", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\n" + CSV + "a,b,maybe\n", r"line 6: 'maybe' is not an outcome"),
        (CSV + "a,b,\n", r"line 5: The winner is missing"),
        (CSV + "a,b\n", r"line 5: The winner is missing"),
        (CSV + "a,,tie\n", r"line 5: A model's name is missing"),
        (CSV + "a,A,tie\n", r"line 5: a is on both sides"),
        (CSV + "a,b,Zoë\n", r"line 5: 'Zoë' is not an outcome"),
        (CSV + "a,left,left\n", r"line 5: 'left' is both an outcome and the name"),
        (CSV + "a,b,tie,c\n", r"line 5: It has more cells"),
        (CSV + f"a,{'b' * 201},tie\n", r"line 5: .*limit of 200"),
        ('left,right,winner,text\na,b,tie,"1\n2"\na,b,tie,"open\na,b,tie,\n', r"line 4: .*Close each quote"),
        ("left,right,winner,timestamp\na,b,tie,01/02/2026\n", r"line 2: The timestamp '01/02/2026'"),
        ("left,right,winner,Winner\n", r"line 1: Two columns are called winner"),
        ("a,b,tie\n", r"no header"),
        ("", r"no header"),
        (CSV.encode("cp1252"), r"line 2: .*UTF-8"),
        (b"PK\x03\x04\x00", r"not a text file"),
        (json.dumps([*RECORDS, {"left": "a", "right": "b", "winner": "both"}]), r"record 4: 'both' is not"),
        (json.dumps([*RECORDS, {"left": "a", "right": "b", "winner": True}]), r"record 4: .*text or numbers"),
        (json.dumps([*RECORDS, {"left": "a"}]), r"record 4: .*keys model_a"),
        (json.dumps(RECORDS)[:-1], r"never closed"),
        (FORMS["json lines"][:-3], r"line 6: Not valid JSON"),
        pytest.param('{"a":' * 100_000, r"nested too deep", id="deep"),
    ],
)
def test_a_fault_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(RefusedError, match=message):
        read(tmp_path, content)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(vote_files, "MAX_ROWS", 3)
    assert len(read(tmp_path, CSV)) == 3
    with pytest.raises(RefusedError, match="line 5: The file is over the limit of 3 rows"):
        read(tmp_path, CSV + "a,b,tie\n")


@pytest.mark.parametrize(
    "text",
    ["2026-03-31", "20260331", "2026-03-31T02:00+02:00", "2026/03/31 00:00:00 UTC", "1774915200.0", "1774915200000"],
)
def test_timestamps(text):
    assert parse_vote("a", "b", "tie", timestamp=text).timestamp == 1774915200


def test_rating_a_file_counts_an_id_once_and_needs_no_timestamps(tmp_path):
    file = tmp_path / "votes.csv"
    file.write_text("left,right,winner,battle_id,timestamp\n" + "a,b,left,1,noon\na,b,tie,,noon\n" * 2)
    assert votes_to_rate(file) == (["a"] * 3, ["b"] * 3, [1, 0.5, 0.5], [])


@pytest.mark.parametrize(("battle_id", "blames_a_spreadsheet"), [("1.23457E+17", True), ("seven", False)])
def test_different_votes_that_share_an_id_are_named(tmp_path, battle_id, blames_a_spreadsheet):
    file = tmp_path / "votes.csv"
    file.write_text(f"battle_id,model_a,model_b,winner\n{battle_id},a,b,model_a\n{battle_id},b,a,model_b\n")
    assert votes_to_rate(file)[2] == [1]  # The same vote, with its sides swapped.
    file.write_text(file.read_text() + f"{battle_id},b,c,tie\n")
    with pytest.raises(RefusedError, match=r"line 4: .* is also that of line 2") as raised:
        votes_to_rate(file)
    assert ("spreadsheet" in str(raised.value)) == blames_a_spreadsheet


def test_a_column_for_each_outcome_is_read_with_the_text_of_one_turn(tmp_path):
    file = tmp_path / "votes.csv"
    file.write_text(
        "id,model_a,model_b,prompt,response_a,response_b,winner_model_a,winner_model_b,winner_tie\n"
        '1,a,b,"[""hi""]","[""Hello""]","[""No""]",1,0,0\n'
        '2,b,a,"[""hi"",""more""]","[""1"",""2""]","[""3"",""4""]",0,0,1\n'
        "3,b,a,,,,0,1,0\n"
    )
    one, two, three = (vote for _, vote in read_votes(file))
    assert [one.score_a, two.score_a, three.score_a, two.text] == [1, 0.5, 0, None]
    assert json.loads(one.text) == {
        "messages": [{"role": "user", "content": "hi"}],
        "reply_a": "Hello",
        "reply_b": "No",
    }
    file.write_text(file.read_text() + "4,a,b,,,,1,1,0\n")
    with pytest.raises(RefusedError, match="line 5: One of winner_model_a"):
        votes_to_rate(file)


def test_the_mark_of_an_outcome_is_one_however_a_spreadsheet_writes_it(tmp_path):
    file, header = tmp_path / "votes.csv", "model_a;model_b;winner_model_a;winner_model_b;winner_tie\n"
    file.write_text(f"{header}a;b;1.0E+00;0.0E+00;0.0E+00\na;b;0,00;1,00;0,00\na;b;FALSE;;TRUE\n")
    assert [vote.score_a for _, vote in read_votes(file)] == [1, 0, 0.5]
    for marks in ("1.0E+01;0;0", "1;0.5;0", "1;nan;0", "1;no idea;0"):
        file.write_text(f"{header}a;b;{marks}\n")
        with pytest.raises(RefusedError, match="line 2: One of winner_model_a"):
            votes_to_rate(file)
