import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan
from guanaco_assets.settings import Settings
from guanaco_assets.weights.gguf.fidelity import compare
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.tensors.encodings import ENCODERS
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted, files_under, plan_for
from guanaco_assets_tests.weights.references import cases


def verified(folder, work, profile="q8", tokens=512):
    fidelity = fidelity_plan(Settings(fidelity_check=True, fidelity_tokens=tokens), profile)
    return plan_for(folder, work, profile, fidelity=fidelity)


@pytest.mark.parametrize("blocks", [1, 7])
def test_the_two_figures_agree_with_scipy(blocks):
    random = np.random.default_rng(3)
    expected = random.normal(100, 5, (500, 40)).astype(np.float32)
    actual = (expected + random.normal(30, 1.5, expected.shape)).astype(np.float32)
    agreement, divergence = compare(*(iter(np.array_split(logits, blocks)) for logits in (expected, actual)))
    assert 0 < agreement == np.mean(expected.argmax(0) == actual.argmax(0)) < 1
    assert divergence == pytest.approx(entropy(softmax(expected, 0), softmax(actual, 0)).mean(), rel=1e-3)


# One caps its logits, and the other scales them.
@pytest.mark.parametrize("name", ["gemma2", "granite4"])
def test_the_divergence_is_that_of_the_engines_own_probabilities(name, tmp_path):
    folder, text = cases.write_case(name, tmp_path / "model"), "The mill by the river has stood for years."
    plan = verified(folder, tmp_path / "verified", "q4")
    plan = plan.model_copy(update={"fidelity": plan.fidelity.model_copy(update={"texts": (text, text)})})
    check, distributions = quantize(plan, print).check, []
    for profile in ("f16", "q4"):
        with engine(converted(folder, tmp_path, profile)) as post:
            ids = post("tokenize", content=text, add_special=True)["tokens"]
            asked = {"n_predict": 1, "n_probs": 288, "temperature": 0, "logit_bias": [[40, 100]]}
            replies = [post("completion", prompt=ids[: end + 1], **asked) for end in range(len(ids))]
        tops = [
            sorted(one["completion_probabilities"][0]["top_logprobs"], key=lambda top: top["id"]) for one in replies
        ]
        distributions.append(np.exp([[token["logprob"] for token in top] for top in tops]))
    assert check.fidelity_tokens == 2 * len(ids)
    assert check.kl_divergence == pytest.approx(entropy(*distributions, axis=1).mean(), rel=0.1)


def test_a_sound_model_passes_and_only_its_own_files_are_stored(llama, tmp_path):
    plan = verified(llama, tmp_path)
    check = quantize(plan, print).check
    assert (check.passed, check.fidelity_tokens) == (True, 512)
    assert 0 < check.kl_divergence < 0.005
    assert files_under(open_store(plan.store).fetch(plan.key)) == ["config.json", "model.gguf", "tokenizer.json"]


def test_scrambled_scales_are_blocked_though_rounding_finds_nothing(llama, tmp_path, monkeypatch):
    def scrambled(values, sound=ENCODERS["Q8_0"]):
        blocks, restored = sound(values)
        blocks["scale"] = np.random.default_rng(0).permutation(blocks["scale"])
        return blocks, restored

    monkeypatch.setitem(ENCODERS, "Q8_0", scrambled)
    assert quantize(plan_for(llama, tmp_path / "unchecked"), print).check.passed
    result = quantize(verified(llama, tmp_path / "work"), print)
    assert (result.manifest, result.check.passed) == (None, False)
    assert result.check.top1_agreement < 0.7
    assert "Quantizing changes the model too much" in result.check.reason
    assert files_under(tmp_path / "work") == []


def test_the_command_verifies_when_asked(site, llama, tmp_path):
    manifest = site.json("quantize", llama, tmp_path / "out", "--verify")
    assert (manifest["check"]["passed"], manifest["check"]["fidelity_tokens"]) == (True, 2048)
    strict = {"GUANACO_PRESET": "full", "GUANACO_FIDELITY_Q8_MAX_KL": "1e-9", "GUANACO_FIDELITY_TOKENS": "64"}
    assert "1e-09 is allowed" in site.command("quantize", llama, tmp_path / "blocked", env=strict, status=1).stderr
    assert not (tmp_path / "blocked").exists()


@pytest.mark.services
@pytest.mark.parametrize(
    ("profile", "agreement", "divergence"), [("q8", 0.92, 0.01), pytest.param("q4", 0.78, 0.12, marks=pytest.mark.soak)]
)
def test_smollm2_passes_with_room_to_spare(profile, agreement, divergence, model_folder, tmp_path):
    check = quantize(verified(model_folder, tmp_path, profile, tokens=1024), print).check
    assert check.passed
    assert check.top1_agreement > agreement
    assert 0 < check.kl_divergence < divergence
