from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.registry import Registry
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission

TOKEN = "not-shaped-like-a-hub-token"


def test_versions_count_the_submissions_that_share_a_slug(registry):
    ids = [add_submission(registry, repo).id for repo in ("org/model", "Org/Model", "org.model", "org/other")]
    assert ids == ["org-model_v1", "org-model_v2", "org-model_v3", "org-other_v1"]


def test_the_version_rises_until_the_service_name_is_unused(registry):
    first, second = add_submission(registry, "org/a-b"), add_submission(registry, "org/a--b")
    assert (first.id, first.service_name) == ("org-a-b_v1", "org-a-b-v1")
    assert (second.id, second.service_name) == ("org-a--b_v2", "org-a-b-v2")


def test_fifty_at_once_on_an_empty_database_get_fifty_ids(registry_url):
    def submit(_):
        with closing(Registry(registry_url)) as own:
            return add_submission(own).id

    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(submit, range(50))) == {f"org-model_v{n}" for n in range(1, 51)}


def test_a_status_change_made_twice_is_stored_and_logged_once(registry):
    seen = add_submission(registry)
    with registry.write() as writing:
        changed = [writing.submissions.change_status(seen, Status.DEPLOYED, "ada", "it passed") for _ in range(2)]
        history, log = writing.submissions.history(seen.id), writing.logs.of(seen.id)
    assert changed == [True, False]
    assert [(one.status, one.actor, one.reason) for one in history][1:] == [("deployed", "ada", "it passed")]
    assert [one.entry for one in log] == ["Status pending: submitted", "Status deployed: it passed"]


def test_a_change_meant_for_an_earlier_generation_is_not_made(registry):
    old = add_submission(registry, status=Status.DEPLOYED)
    with registry.write() as writing:
        writing.submissions.change_status(old, Status.PENDING, "reaper", "restart")
        writing.submissions.change_status(writing.submissions.get(old.id), Status.DEPLOYED, "run", "passed")
        assert not writing.submissions.change_status(old, Status.INACTIVE, "late", "teardown")
        assert (writing.submissions.get(old.id).status, writing.submissions.get(old.id).generation) == ("deployed", 2)


def test_a_failure_erases_the_token_and_does_not_quote_it(registry, home):
    seen = add_submission(registry, hf_token=TOKEN)
    with registry.write() as writing:
        assert writing.submissions.token(seen.id) == TOKEN
        assert writing.logs.add(seen.id, f"sent {TOKEN}") == "sent [redacted]"
        writing.submissions.change_status(seen, Status.FAILED, "run", f"{TOKEN} was refused")
    with registry.read() as reading:
        assert reading.submissions.token(seen.id) is None
        assert reading.submissions.get(seen.id).failure_reason == "[redacted] was refused"
    assert not [file for file in home.glob("registry.db*") if TOKEN.encode() in file.read_bytes()]


def test_each_log_holds_its_own_lines_with_no_signed_url_and_no_escape(registry):
    one, other = add_submission(registry), add_submission(registry)
    with registry.write() as writing:
        writing.logs.add(one.id, "100% of https://files.example/model?X-Amz-Signature=abc \x1b[2J\0")
        assert writing.logs.of(one.id)[-1].entry == "100% of https://files.example/model?[redacted] \ufffd[2J\ufffd"
        assert len(writing.logs.of(other.id)) == 1


@pytest.mark.parametrize("unknown", ["org-model_v2", "org-model'; --", "org-model\0"])
def test_an_unknown_id_names_the_nearest_and_says_how_to_submit(registry, unknown):
    add_submission(registry)
    with registry.read() as reading, pytest.raises(RefusedError, match=r"mean org-model_v1\?.*guanaco submit"):
        reading.submissions.get(unknown)


def test_two_ready_quantizations_of_one_model_are_different_networks(registry):
    names = []
    for held in ("Q4_K_M", "Q8_0", "Q8_0"):
        submission = add_submission(registry)
        with registry.write() as writing:
            facts = {**submission.facts, "ready_format": "gguf", "quantized_as": held}
            writing.submissions.update(submission, facts=facts)
        names.append(submission.id)
    with registry.read() as reading:
        small, large, twin = map(reading.ranking.networks(names).get, names)
    assert small != large == twin
