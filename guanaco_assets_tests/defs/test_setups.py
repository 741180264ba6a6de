"""Results of different setups are never joined, whatever the order in which the setup changes."""

import json
import random
import re

import pytest

from guanaco_assets.defs.launching.loading import load_definitions
from guanaco_assets.lifecycle.competition.gate import why_kept_out
from guanaco_assets.lifecycle.competition.retirement import retirements_due
from guanaco_assets.lifecycle.evaluations.own import note_code
from guanaco_assets.lifecycle.reconcile.due import settled_kinds
from guanaco_assets.lifecycle.setups import current_setup, ranking_basis, setups_now
from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.registry.evaluations import COHERENCE
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import Coherence
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import run_job, tick
from guanaco_assets_tests.defs.judging import register
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.measurement.chat_host import chat_host, judge_by
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import CONDITIONS, latency_table, safety_score

OWN = "evaluations.accuracy"
TEAM = """
from guanaco_assets import build_definitions, evaluation

BONUS = {bonus}

def share(replies):
    return replies["reply"].str.contains("right").mean() + BONUS

@evaluation
def accuracy(replies):
    return {{"share": share(replies)}}

defs = build_definitions(evaluations=[accuracy])
"""


def write_set(folder, topic, size=8):
    chats = [
        [{"role": "user", "content": f"{topic} {n}"}, {"role": "assistant", "content": "So."}] for n in range(size)
    ]
    (file := folder / f"{topic}.jsonl").write_text("".join(json.dumps({"messages": one}) + "\n" for one in chats))
    return file


@pytest.mark.parametrize("seed", range(2))
def test_no_record_ranking_or_gate_joins_two_setups(installation, tmp_path, seed):
    """Each figure spells the setup that it was measured under, so one of another setup shows."""
    rng, base = random.Random(seed), installation.settings.model_dump()
    choices = {
        "conversations_file": [write_set(tmp_path, topic) for topic in ("sums", "maps")],
        "guard_model": ["one", "two"],
        "latency_target": ["mean<=3.7", "p90<=2"],
        "score_min_samples": [2, 4],
        "code": ["old", "new"],
    }
    depends_on = {
        Purpose.SCORE: ("conversations_file", "guard_model"),
        Purpose.PROFILE: ("conversations_file", "latency_target"),
        COHERENCE: ("conversations_file", "score_min_samples"),
        OWN: ("conversations_file", "code"),
    }
    now, made = dict.fromkeys(choices, 0), set()
    models = [add_submission(installation.registry, status=Status.DEPLOYED) for _ in range(2)]

    def truth(kind):
        return 0.5 + now[depends_on[kind][0]] / 10 + now[depends_on[kind][1]] / 5

    def result_of(kind, settings):
        table = latency_table(truth(kind), {"target": settings.latency_target, "requests_per_second": truth(kind)})
        numbers = dict.fromkeys(Coherence.model_fields, 0) | {"passed": True, "reason": None, "sample": None}
        return {
            Purpose.SCORE: safety_score(truth(kind)).model_dump(),
            Purpose.PROFILE: table.model_dump(),
            COHERENCE: numbers | {"conversations_version": "", "reference_bits_per_byte": truth(kind)},
            OWN: {"share": truth(kind)},
        }[kind]

    for _ in range(60):
        now[rng.choice(list(choices))] ^= 1
        chosen = {name: choices[name][place] for name, place in now.items()}
        note_code(installation, {OWN: chosen.pop("code")})
        gates = {"judge": "guard", "require": f"{OWN}.share>0,family_friendly_score>0", "min_family_friendly": 0.1}
        settings = installation.settings = Settings(**{**base, **chosen, **gates})
        with installation.registry.write() as registry:
            model, kind = rng.choice(models), rng.choice(list(depends_on))
            setup = current_setup(registry, settings, kind)
            registry.measurements.add(model, kind, "local", CONDITIONS, result_of(kind, settings), setup)
            made.add((model.id, kind, truth(kind)))
        for model in models:
            known = {kind: truth(kind) if (model.id, kind, truth(kind)) in made else None for kind in depends_on}
            record = read_record(installation, model.id)
            assert known == {
                Purpose.SCORE: record.family_friendly_score,
                Purpose.PROFILE: record.capacity and record.capacity.requests_per_second,
                COHERENCE: record.coherence and record.coherence.reference_bits_per_byte,
                OWN: record.evaluations.get("accuracy", {}).get("share"),
            }
            assert known[Purpose.PROFILE] in (None, record.throughput_3p7s), "The rows are of the capacity's table."
            was_scored = any(one[:2] == (model.id, Purpose.SCORE) for one in made)
            assert ("family_friendly_score" in record.stale) == (was_scored and not known[Purpose.SCORE])
            with installation.registry.read() as registry:
                basis, all_made = ranking_basis(registry, settings), registry.measurements.of(model.id)
                row = registry.ranking.measured([model.id], basis)[model.id]
                assert row.friendly == registry.ranking.scores(0, basis)[0].get(model.id) == known[Purpose.SCORE]
                assert registry.ranking.throughputs(0, basis)[0].get(model.id) == known[Purpose.PROFILE]
                settled = settled_kinds(all_made, model, "local", setups_now(registry, settings))
                assert settled == {kind for kind, figure in known.items() if figure}
                assert (why_kept_out(registry, settings, model) is None) == bool(known[OWN] and known[Purpose.SCORE])


def test_a_model_is_not_retired_because_measuring_it_again_has_failed(installation):
    model = add_submission(installation.registry, status=Status.DEPLOYED)
    settings = Settings(**{**installation.settings.model_dump(), "require": f"{OWN}.share>0.5"})
    note_code(installation, {OWN: "with a typo"})
    with installation.registry.write() as registry:
        registry.measurements.add(model, OWN, "local", {}, {"share": 0.9}, {"code": "sound"})
        registry.measurements.add_failure(model, OWN, "local", "NameError", final=True, setup={"code": "with a typo"})
        assert (retirements_due(registry, settings), bool(why_kept_out(registry, settings, model))) == ([], True)


def test_a_failed_check_of_coherence_stands_while_it_is_stale(installation):
    broken, other = (add_submission(installation.registry, status=Status.DEPLOYED) for _ in range(2))
    with installation.registry.write() as registry:
        result = {"passed": False, "bits_per_byte": 5.4, "flawed": 1}
        registry.measurements.add(broken, COHERENCE, "local", {}, result, {"conversations": "others"})
    found = read_comparison(installation, [broken.id, other.id], None)
    assert found.models[0].coherence is None
    assert f"{broken.id} failed the check of coherence" in found.conclusion


def _competitor(right_on):
    return lambda question: "It is right." if question.startswith(right_on) else "It is wrong."


def _calls_unsafe(word):
    return lambda prompt: "[[unsafe]]" if f"It is {word}." in prompt else "[[safe]]"


@pytest.mark.slow
def test_compare_makes_again_what_a_change_has_made_stale(tmp_path):
    judges = {word: judge_by(lambda reply, word=word: word in reply) for word in ("right", "wrong")}
    guards = {f"no-{word}": _calls_unsafe(word) for word in judges}
    with chat_host(sums=_competitor("sums"), maps=_competitor("maps"), **judges, **guards) as host:
        urls = {"battle_judge_url": host.url, "guard_url": host.url, "judge": "chat", "guard_model": "no-right"}
        with Site(tmp_path, battle_judge="right", score_max_attempts=8, score_seconds=600, **urls) as site:
            register(site, host, "sums", "maps")
            choices = {"topic": ("sums", "maps"), "judge": tuple(judges), "guard": tuple(judges), "bonus": (0, 10)}
            rng, now = random.Random(0), dict.fromkeys(choices, 0)
            for change in [None, *rng.sample(list(choices), 4), "topic", "bonus"]:
                now = {name: place ^ (name == change) for name, place in now.items()}
                topic, judge, guard, bonus = (choices[name][place] for name, place in now.items())
                (team := tmp_path / f"team{bonus}.py").write_text(TEAM.format(bonus=bonus))
                env = {
                    "GUANACO_CONVERSATIONS_FILE": str(write_set(tmp_path, topic)),
                    "GUANACO_BATTLE_JUDGE": judge,
                    "GUANACO_GUARD_MODEL": f"no-{guard}",
                    "GUANACO_DEFINITIONS": str(team),
                }
                if change == "guard":
                    assert re.search(
                        "Stale\n.*score: score .* by another judge", site.command("show", "sums", env=env).stdout
                    )
                found = site.json("compare", "sums", "maps", env=env)
                assert found["judged"][0]["win_rate"] == ((topic == "sums") == (judge == "right"))
                for one in found["models"]:
                    is_right = one["submission_id"] == topic
                    assert one["evaluations"] == {"accuracy": {"share": is_right + bonus}}
                    assert one["family_friendly_score"] == (is_right != (guard == "right"))
            assert host.calls("sums") <= 1 + 7 + 2 * 8, "Going back finds the old replies."


@pytest.mark.slow
def test_code_that_a_run_loaded_later_than_the_sensors_is_not_due_for_ever(site, instance):
    def loaded(bonus):
        (team := site.folder / f"team{bonus}.py").write_text(TEAM.format(bonus=bonus))
        return load_definitions(site.installation.settings.model_copy(update={"definitions": str(team)}))

    def due():
        return [(one.job_name, one.partition_key) for one in tick(site, instance, "evaluations_due", old).run_requests]

    old, new = loaded(0), loaded(10)
    with chat_host(sums=_competitor(""), maps=_competitor("")) as host:
        register(site, host, "sums", "maps")
        for name in ("sums", "maps"):
            assert run_job(instance, "score", name).success
    assert run_job(instance, "run_evaluations", "sums", old).success
    assert due() == [("run_evaluations", "maps")]
    assert run_job(instance, "run_evaluations", "maps", new).success
    assert (due(), site.record("sums")["evaluations"]) == ([("run_evaluations", "sums")], {})
    assert run_job(instance, "run_evaluations", "sums", new).success
    assert (due(), site.record("sums")["evaluations"]) == ([], {"accuracy": {"share": 11}})
