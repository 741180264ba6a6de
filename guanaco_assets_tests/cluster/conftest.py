"""The tests here run on the cluster that TEST_KUBECONFIG names, and on no other. run.sh can make one."""

import itertools
import json
import os
import uuid
from contextlib import ExitStack

import boto3
import pytest

from guanaco_assets_tests.cluster import kserve
from guanaco_assets_tests.cluster.forwarder import Forwarder
from guanaco_assets_tests.cluster.namespace import Namespace
from guanaco_assets_tests.cluster.sites import marked_as_of, profile
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.services.minio import Minio


@pytest.fixture(scope="session")
def namespace(tmp_path_factory):
    named = [os.environ.get(name) for name in ("TEST_KUBECONFIG", "TEST_IMAGE", "TEST_HOST")]
    assert all(named), "Run `make test-cluster`, or set TEST_KUBECONFIG, TEST_IMAGE and TEST_HOST."
    with ExitStack() as stack:
        made = stack.enter_context(Namespace(*named, tmp_path_factory.mktemp("credentials")))
        made.secret("guanaco-s3", {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")})
        # Now, since the garbage collector takes up to 30 s to notice a new kind.
        made.has_kserve = made.has_own_crd(kserve.CRD_NAME)
        if not made.has_kserve:
            made.add_crd(kserve.definition())
            stack.enter_context(kserve.StandInController(made))
        made.kinds += f",{kserve.CRD_NAME}"
        yield made


@pytest.fixture(scope="session")
def s3(namespace, tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as minio, Forwarder(namespace.host, minio.url) as way_in:
        boto3.client("s3", endpoint_url=minio.url).create_bucket(Bucket="weights")
        yield way_in.url


@pytest.fixture
def hub(hub, namespace, monkeypatch):
    with Forwarder(namespace.host, hub.url) as pages, Forwarder(namespace.host, hub.files_url) as files:
        hub.url, hub.files_url = pages.url, files.url
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


@pytest.fixture
def database_url(namespace, postgres):
    with Forwarder(namespace.host, postgres.new_database()) as way_in:
        yield way_in.url


@pytest.fixture
def new_site(namespace, s3, hub, tmp_path):
    """Makes installations that have only the shipped ServiceAccount's rights."""
    numbers, selectors = itertools.count(), []
    with ExitStack() as stack:

        def make(profiles=None, **changes):
            settings = {
                "serving": "kubernetes",
                "namespace": namespace.name,
                "image": namespace.image,
                "weights_uri": f"s3://weights/{uuid.uuid4().hex}/",
                "s3_endpoint_url": s3,
                "worker_secret": "guanaco-s3",
                "worker_service_account": "guanaco-worker",
                "hardware_profiles": json.dumps({"cpu": profile(), **(profiles or {})}),
                **namespace.credentials("guanaco"),
                **changes,
            }
            site = stack.enter_context(Site(tmp_path / f"site-{next(numbers)}", **settings))
            selectors.append(marked_as_of(site))
            return site

        yield make
    for selector in selectors:
        namespace.kubectl("delete", namespace.kinds, "--selector", selector, "--wait=false")
