import json
import random
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
import sqlalchemy as sa

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition import vote_import
from guanaco_assets.lifecycle.competition.battles import record_votes, register
from guanaco_assets.lifecycle.competition.long_writes import tidy_imports
from guanaco_assets.lifecycle.competition.vote_import import ImportSummary, import_votes
from guanaco_assets.registry import tables
from guanaco_assets.registry.battles import Battle
from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.samples import add_submission, pairs_in

HEADER = "model_a,model_b,winner,battle_id,timestamp\n"
FIVE = "a,b,model_a\na,b,model_a\nb,c,tie\nc,a,model_b\na,b,model_b,,2026-03-31\n"


@pytest.fixture
def take_in(installation, tmp_path, monkeypatch):
    monkeypatch.setattr(vote_import, "ROWS_A_TRANSACTION", 2)

    def run(text, name="votes", **options):
        (tmp_path / name).write_text(text)
        return import_votes(installation, tmp_path / name, "ada", **{"register_unknown": True, **options})

    return run


def counted(installation):
    with installation.registry.read() as registry:
        assert sum(sum(pair[2:]) for pair in pairs_in(registry)) == registry.battles.count()
        return registry.battles.count()


def stored(installation, table):
    with installation.registry.read() as registry:
        return registry.connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()


def test_a_repeated_or_appended_file_counts_once(installation, take_in):
    assert take_in(HEADER + FIVE) == ImportSummary(5, 5, 0, 0, ["a", "b", "c"], ANY)
    assert take_in(HEADER + FIVE) == ImportSummary(5, 0, 5, 0, [], ANY)
    assert take_in(HEADER + FIVE + "a,b,model_a\nc,d,tie\n") == ImportSummary(7, 2, 5, 0, ["d"], ANY)
    assert take_in(HEADER + FIVE).added == 0
    assert take_in(HEADER + FIVE, again=True).added == 5
    assert take_in(HEADER + FIVE.replace("03-31", "04-01")).added == 5
    assert counted(installation) == stored(installation, tables.battles) == 17
    assert stored(installation, tables.pair_totals) == 4


def test_a_file_saved_in_another_form_is_the_same_file(take_in):
    take_in(HEADER + "a,b,model_a,,2026-03-31\nb,c,tie (bothbad),7,\n")
    records = [
        {"left": "A", "right": "b", "winner": "a", "tstamp": 1774915200.25},
        {"left": "b", "right": "c", "winner": "tie", "battle_id": 7},
        {"left": "b", "right": "c", "winner": "right"},
    ]
    assert take_in(json.dumps(records)) == ImportSummary(3, 1, 2, 0, [], ANY)


def test_an_id_counts_once_across_chunks_files_and_again(take_in):
    assert take_in(HEADER + "a,b,tie,1\na,b,tie,2\na,b,tie,1\n").repeated_ids == 1
    assert take_in(HEADER + "a,b,tie,3\na,b,tie,2\n") == ImportSummary(2, 1, 0, 1, [], ANY)
    assert take_in(HEADER + "a,b,tie,3\na,b,tie,2\n", again=True).added == 0


def test_a_fault_in_the_last_row_imports_nothing(installation, take_in):
    with pytest.raises(RefusedError, match="line 7: 'both' is not an outcome"):
        take_in(HEADER + FIVE + "a,b,both\n")
    assert stored(installation, tables.battles) == stored(installation, tables.outside_models) == 0


def test_an_unknown_model_is_refused_with_its_row_and_the_nearest_name(installation, take_in):
    add_submission(installation.registry, "org/model")
    register(installation, "GPT 4", "ada")
    with pytest.raises(RefusedError, match=r"line 3: There is no model org-model\. Did you mean org-model_v1\?"):
        take_in(HEADER + "ORG-model_v1,gpt 4,tie\norg-model,gpt 4,tie\n", register_unknown=False)
    take_in(HEADER + "ORG-model_v1,gpt 4,model_a\n", register_unknown=False)
    with installation.registry.read() as registry:
        assert pairs_in(registry) == [("GPT 4", "org-model_v1", 0, 1, 0)]


def test_an_interrupted_import_counts_for_nothing_and_can_be_run_again(installation, take_in):
    def interrupt(line):
        if "4 of 5" in line:
            raise KeyboardInterrupt

    text = HEADER + "".join(f"a,b,tie,{number}\n" for number in range(5))
    with pytest.raises(KeyboardInterrupt):
        take_in(text, report=interrupt)
    assert (counted(installation), stored(installation, tables.battles)) == (0, 4)
    assert take_in(text) == ImportSummary(5, 5, 0, 0, ["a", "b"], ANY)
    assert counted(installation) == stored(installation, tables.battles) == 5


def test_what_a_killed_import_left_is_cleared_once_it_is_silent(installation):
    with installation.registry.write() as registry:
        registry.battles.add([Battle("a", "b", 1)], registry.imports.begin("killed.csv", "ada", 2, "digest"))
    tidy_imports(installation)
    assert stored(installation, tables.battles) == 1
    with installation.registry.write() as registry:
        registry.connection.execute(tables.battle_imports.update().values(touched_at=0))
    tidy_imports(installation)
    assert [stored(installation, one) for one in (tables.battles, tables.pair_totals, tables.model_totals)] == [0] * 3


def test_a_second_import_waits_its_turn_and_then_finds_the_file_counted(installation, take_in):
    for name in "abc":
        register(installation, name, "ada")
    second, said = [], []

    def start_another(line):
        if "2 of 5" in line:
            second.append(pool.submit(take_in, HEADER + FIVE, "copy", report=said.append))
            eventually(lambda: said, "the second import")

    with ThreadPoolExecutor(1) as pool:
        assert take_in(HEADER + FIVE, report=start_another).added == 5
    assert said[0].startswith("Waiting for the import of votes")
    assert second[0].result().added == 0


def test_a_name_taken_during_an_import_does_not_split_a_model(installation, take_in):
    with pytest.raises(TransientError, match="Run the import again"):
        take_in(HEADER + FIVE, report=lambda _: register(installation, "A", "grace"))
    assert counted(installation) == 0


def test_posted_votes_need_known_models(installation):
    assert register(installation, " GPT  4", "ada") == ("GPT 4", True)
    assert register(installation, "gpt 4", "ada") == ("GPT 4", False)
    ours = add_submission(installation.registry).id
    with pytest.raises(RefusedError, match="is a submission"):
        register(installation, ours, "ada")
    with installation.registry.write() as registry:
        assert record_votes(registry, [Vote(ours, "gpt 4", 1, "x")] * 2) == 1
        with pytest.raises(RefusedError, match="no model GPT 5"):
            record_votes(registry, [Vote(ours, "gpt 4", 1), Vote(ours, "GPT 5", 1)])
    assert counted(installation) == 1


def random_rows(count, seed=0):
    rng = random.Random(seed)
    return [f"{','.join(rng.sample('abcd', 2))},{rng.choice(['left', 'right', 'tie'])}\n" for _ in range(count)]


def test_a_file_with_rows_taken_out_is_refused_unless_the_operator_insists(installation, take_in, monkeypatch):
    monkeypatch.setattr(vote_import, "ROWS_A_TRANSACTION", 100)
    monkeypatch.setattr(vote_import, "_VOTES_A_READ", 200)
    rows = random_rows(600)
    first = take_in(HEADER + "".join(rows[:300])).import_id
    assert take_in(HEADER + "".join(rows[300:])).added == 300
    cleaned = HEADER + "".join(row for number, row in enumerate(rows[:300]) if number % 4) + "a,newcomer,tie\n"
    with pytest.raises(RefusedError, match=f"225 of the 226 votes .* repeat import {first},.*void --import {first}`"):
        take_in(cleaned)
    assert counted(installation) == 600
    assert take_in(cleaned, again=True).registered == ["newcomer"]
    assert counted(installation) == 826


def test_a_cleaned_copy_of_a_growing_log_names_each_of_its_imports_and_may_replace_them(site):
    def take_in(rows, status=0):
        (site.folder / "votes.csv").write_text(HEADER + "".join(rows))
        return site.command("battles", "import", "votes.csv", "--register-unknown", status=status)

    rows = random_rows(300)
    for count in (100, 200, 300):
        take_in(rows[:count])
    cleaned = [row for number, row in enumerate(rows) if number % 10]
    assert "270 of the 270 votes that votes.csv would add seem to repeat import 1, 2, 3," in take_in(cleaned, 1).stderr
    assert counted(site.installation) == 300
    for number in (1, 2, 3):
        site.command("battles", "void", "--import", number)
    take_in(cleaned)
    assert counted(site.installation) == 270
