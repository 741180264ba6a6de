"""A model-written case. The names and figures in it are those of a submission's page that Chaiverse published."""

from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.submission.chaiverse import SUBMITTED

REPO, ID = "ChaiML/Yautja-Predator-Krah-met250629090305_sft", "chaiml-yautja-predator-_11198_v1"
PARAMS, FORMATTER = SUBMITTED["empty memory and prompt"]
PUBLISHED = {
    **dict.fromkeys(("submission_id", "model_name", "display_name"), ID),
    **dict.fromkeys(("model_repo", "language_model"), REPO),
    "developer_uid": "dev-1",
    "model_group": "ChaiML/Yautja-Predator-K",
    "timestamp": "2025-06-29T16:18:39+00:00",
    "us_pacific_date": "2025-06-29",
    "submission_type": "basic",
    "model_architecture": "MistralForCausalLM",
    "model_num_parameters": 24096691200,
    "model_size": "24B",
    "best_of": 8,
    "max_input_tokens": 1024,
    "max_output_tokens": 64,
    "reward_model": "default",
    "is_internal_developer": True,
    "ranking_group": "single",
    "formatter": FORMATTER,
}
# The rest of the page's fields, as they are before a model is deployed.
NOT_YET = {
    "status": "pending",
    **dict.fromkeys(("num_battles", "num_wins"), 0),
    **dict.fromkeys(("celo_rating", "win_ratio", "family_friendly_score", "family_friendly_standard_error")),
    **dict.fromkeys(("latencies", "gpu_counts", "throughput_3p7s")),
}


def test_the_record_has_every_field_of_the_originals_page(site):
    submission = add_submission(site.installation.registry, REPO, generation_params=PARAMS, formatter=FORMATTER)
    with site.installation.registry.write() as registry:
        facts = {**submission.facts, "num_parameters": 24096691200, "architecture": "MistralForCausalLM"}
        registry.submissions.update(submission, facts=facts, created_at=1751213919, by_admin=True)
    record = site.json("show", ID)
    assert {name: record[name] for name in PUBLISHED | NOT_YET} == PUBLISHED | NOT_YET
    assert record["generation_params"] == {**PARAMS, "repetition_penalty": 1.0}
