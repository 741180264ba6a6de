"""The InferenceService against a model-written part of KServe's schema."""

import json

import pytest
import yaml

from guanaco_assets_tests.cluster import kserve
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.samples import add_submission

CLUSTER = {"serving": "kserve", "image": "guanaco:1", "weights_uri": "s3://bucket/", "kubeconfig": "/nowhere"}
H100 = {
    "llama_cpp_image": "engine:1",
    "gpus": 2,
    "gpu_type": "H100",
    "node_selector": {"pool": "a"},
    "tolerations": [{"key": "gpu"}],
}
JSON_TYPES = {dict: "object", list: "array", str: "string", int: "integer", bool: "boolean"}


def test_the_predictor_has_only_fields_that_kserve_knows(tmp_path):
    with Site(tmp_path, **CLUSTER) as site:
        site.env |= {"GUANACO_HARDWARE_PROFILES": json.dumps({"h100": H100}), "GUANACO_HARDWARE": "h100"}
        printed = site.command("render", add_submission(site.installation.registry).id).stdout
    [service] = [one for one in yaml.safe_load_all(printed) if one["kind"] == "InferenceService"]
    assert (service["apiVersion"], list(service["spec"])) == ("serving.kserve.io/v1beta1", ["predictor"])
    sent = {name: JSON_TYPES[type(value)] for name, value in service["spec"]["predictor"].items()}
    assert {"containers", "tolerations", "nodeSelector", "minReplicas"} <= sent.keys()
    assert sent.items() - kserve.PREDICTOR_FIELDS.items() == set()


@pytest.mark.skipif(not kserve.CRD_FILE.is_file(), reason="KServe's CRD is not part of this repository.")
def test_the_model_written_schema_is_a_part_of_kserves_own():
    [version] = kserve.definition()["spec"]["versions"]
    predictor = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["predictor"]["properties"]
    assert kserve.PREDICTOR_FIELDS.items() - {(name, one["type"]) for name, one in predictor.items()} == set()
