"""What is sent to each kind of server. The requests are caught before they leave."""

import pytest

from guanaco_assets.defs.resources import _s3_client
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.settings import Settings
from guanaco_assets.weights.store.s3_client import make_client
from guanaco_assets.weights.store.weights_store import open_store


class CaughtError(Exception):
    pass


def first_upload(of_dagster=False, **settings):
    def catch(request, **_):
        raise CaughtError(request)

    settings = Settings(weights_uri="s3://weights/", **settings)
    location = Installation(settings).store_location("worker")
    store = open_store(location, _s3_client(settings) if of_dagster else None)
    store._storage._client.meta.events.register("request-created.s3", lambda request, **_: catch(request.prepare()))
    with pytest.raises(CaughtError) as caught:
        store._storage.create("name", b"content", "")
    return caught.value.args[0]


def checksums_in(request):
    return [name for name in request.headers if "checksum" in name.lower() or "trailer" in name.lower()]


@pytest.mark.parametrize("of_dagster", [False, True])
@pytest.mark.parametrize(
    ("addressing", "url"),
    [
        ("auto", "https://localhost/weights/name"),
        ("path", "https://localhost/weights/name"),
        ("virtual", "https://weights.localhost/name"),
    ],
)
def test_another_vendors_server(addressing, url, of_dagster):
    request = first_upload(of_dagster, s3_endpoint_url="https://localhost", s3_addressing=addressing)
    assert (request.url, checksums_in(request)) == (url, [])


def test_a_server_that_only_the_aws_variable_names(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "https://localhost")
    assert not checksums_in(first_upload())
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    assert checksums_in(first_upload())


def test_aws_keeps_its_checksums():
    assert make_client(None).meta.config.request_checksum_calculation == "when_supported"
