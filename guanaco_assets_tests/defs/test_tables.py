"""The DataFrames of `GuanacoResource`, outside any run."""

import pytest

from guanaco_assets import GuanacoResource
from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.submission.reply import Reply
from guanaco_assets_tests.lifecycle.arena_field import RIVAL, Field
from guanaco_assets_tests.samples import add_submission, sample_of
from guanaco_assets_tests.web.measured import add_results


@pytest.fixture
def guanaco(database, monkeypatch):
    monkeypatch.setenv("GUANACO_DATABASE_URL", database.get("database_url", ""))
    return GuanacoResource()


def test_the_tables_have_the_same_columns_empty_and_full(installation, guanaco):
    empty = [guanaco.records(), guanaco.leaderboard(), guanaco.latencies()]
    field = Field(installation)
    model = field.deploy("a")
    with installation.registry.write() as registry:
        for hardware, throughput in (("local", 1.0), ("h100", 9.0), ("local", 2.0)):
            add_results(registry, registry.submissions.get(model), throughput, hardware=hardware)
    field.play(model, wins=3, losses=1, refresh=False)

    records, leaderboard, latencies = full = guanaco.records(), guanaco.leaderboard(), guanaco.latencies()

    assert all(before.empty and set(before) <= set(after) for before, after in zip(empty, full, strict=True))
    assert records[["submission_id", "throughput_3p7s", "num_wins"]].to_numpy().tolist() == [[model, 2.0, 3]]
    assert records.loc[0, "capacity.requests_per_second"] == 2.0
    assert leaderboard[["rank", "name"]].to_numpy().tolist() == [[1, model], [2, RIVAL]]
    assert records.loc[0, "celo_rating"] == leaderboard.loc[0, "celo_rating"] > 1000
    assert latencies.groupby("hardware")["batch_size"].agg(list).to_dict() == {
        "h100": [1, 2, 4, 8],
        "local": [1, 2, 4, 8],
    }


def test_a_reply_comes_back_as_the_model_wrote_it(installation, guanaco):
    model, written = add_submission(installation.registry), ["a\x00b", "", "null", "=1+1 🦙"]
    assert guanaco.replies(model.id).empty
    rows = [
        StoredReply(position, "c", None if reply is None else Reply(reply), 1.0)
        for position, reply in enumerate([*written, None])
    ]
    with installation.registry.write() as registry:
        registry.replies.add_conversations("v", {"c": {"chat_history": [], "memory": "Be kind.", "reference": None}})
        registry.replies.add(model.id, "v", rows[:2])
        registry.replies.add(model.id, "v", rows)  # As a second run would, that began at the same time.
        registry.measurements.add(model, REPLIES, "local", {}, sample_of("v"))
    replies = guanaco.replies(model.id)
    assert replies["reply"].tolist() == written
    assert replies.loc[0, "messages"] == [{"role": "system", "content": "Be kind."}]
    with pytest.raises(RefusedError, match="Did you mean org-model_v1"):
        guanaco.replies("org-model_v")
