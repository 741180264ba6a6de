import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.requirements import parse_requirements, shortfalls
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.record import Measured

RECORD = Measured.model_construct(
    family_friendly_score=0.89999,
    throughput_3p7s=None,
    latencies=[{"latency_p90": 1.5}],
    stress={"passed": True},
    coherence={"passed": False, "reason": "It loops.", "empty": 0},
    evaluations={"speed": {"p99.9": 3, "exact match": 0.5}},
    judged={},
    stale={},
    measurement_errors={"broken": "a private path"},
)


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("stress_passed", None),
        (" latencies.0.latency_p90 <= 1.5 ", None),
        ("coherence.empty==0", None),
        ("evaluations.speed.p99.9>-1e3, evaluations.speed.exact match!=1", None),
        ("coherent", "It loops"),
        ("latencies.0.latency_p90<1.5", "it has 1.5"),
        ("family_friendly_score>=0.9", "it has 0.89999"),
        ("throughput_3p7s!=0", "it has no value"),
        ("latencies.1.latency_p90<9", "it has no value"),
        ("evaluations.speed.p99<9", "it has no value: speed gave only p99.9, exact match"),
        ("evaluations.broken.share<9", "it has no value: broken failed"),
    ],
)
def test_a_requirement_is_met_or_missed_with_its_figure(text, detail):
    found = shortfalls(parse_requirements([text]), RECORD)
    assert [(one.detail, one.missed) for one in found] == ([(detail, True)] if detail else [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("coherant", "nearest is coherent"),
        ("family_freindly_score>=0.9", "nearest is family_friendly_score"),
        ("bits_per_byte<2", "nearest is coherence.bits_per_byte"),
        ("latencies.first.latency_p90<2", "nearest is latencies.0.latency_p90"),
        ("evaluation.speed.mean<2", "nearest is evaluations.speed.mean"),
        ("evaluations.speed<2", "nearest is evaluations.speed.KEY"),
        ("stress.rounds.0.percentiles.77<2", "nearest is stress.rounds.0.percentiles."),
        ("weights.modle.size_bytes<9", "nearest is weights.model.size_bytes"),
        ("history.0.generation==1", "no number of the record"),
        ("status==1", "no number of the record"),
        (">=1", "Write one of weights_valid"),
        ("family_friendly_score", "in quotes"),
        ("family_friendly_score=>0.9", "no such comparison"),
        ("family_friendly_score>=90%", "plain number"),
        ("family_friendly_score!=nan", "plain number"),
        ("family_friendly_score>=0,9", "`9` names no check"),
        ("coherent family_friendly_score>=0.9", "commas"),
        ("coherent==1", "Write just coherent"),
    ],
)
def test_a_faulty_requirement_is_refused_with_its_mend(text, words):
    with pytest.raises(RefusedError, match=words):
        parse_requirements([text])


def test_the_setting_is_a_list_or_a_text_and_is_checked_on_loading(home, monkeypatch):
    home.mkdir()
    (home / "guanaco.toml").write_text('require = ["coherent", "throughput_3p7s >= 2"]')
    assert list(map(str, load_settings().requirements)) == ["coherent", "throughput_3p7s>=2"]
    for text, words in (("coherent,stres_passed", "nearest is stress_passed"), ("celo_rating>900", "from the arena")):
        monkeypatch.setenv("GUANACO_REQUIRE", text)
        with pytest.raises(RefusedError, match=f"GUANACO_REQUIRE: .*{words}"):
            load_settings()
