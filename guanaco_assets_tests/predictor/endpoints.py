"""Runs the real predict worker, as the lifecycle does."""

import re
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import openai
import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

from guanaco_assets.lifecycle.stages.engines import shape_of
from guanaco_assets.lifecycle.stages.intake import check_request, formatter_of, parsers_of
from guanaco_assets.predictor.plan import PredictorConfig
from guanaco_assets.serving.local import LocalServing
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.submission.spec import GenerationParams, SubmissionRequest, SubmissionSpec
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.workers.plans import PredictPlan
from guanaco_assets_tests.predictor.engines import BUNDLED, format_for, quickest_profile
from guanaco_assets_tests.weights.plans import plan_for, ref_to

ID, SERVICE, WORKER = "org-model_v1", "org-model-v1", "endpoint"
PREDICT = f"/v1/models/{SERVICE}:predict"


@dataclass
class Endpoint:
    url: str
    serving: LocalServing
    predictor: psutil.Process
    engine: psutil.Process

    def call(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, timeout=300, **options)

    def complete(self, **body):
        response = self.call("POST", "/v1/completions", json=body)
        assert response.ok, response.text
        return response.json()

    def metric(self, name, **labels):
        # On a loaded machine the engine's part may be missing from an answer.
        text = wait_until(lambda: re.search("llamacpp:|vllm:", text := self.call("GET", "/metrics").text) and text)
        families = text_string_to_metric_families(text)
        samples = [sample for family in families for sample in family.samples]
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())

    def tokens_read(self):
        in_vllm = self.metric("vllm:prompt_tokens_by_source_total", source="local_compute")
        return in_vllm + self.metric("llamacpp:prompt_tokens_total")

    def steps(self):
        return self.metric("llamacpp:n_decode_total") + self.metric("vllm:iteration_tokens_total_count")


def stored_plan(model: Path, work: Path, formatter="pygmalion", slots=4, engine=BUNDLED, profile=None, **params):
    stored = plan_for(model, work, profile or quickest_profile(engine), file_format=format_for(engine))
    quantize(stored, lambda _: None)
    config = PredictorConfig(
        submission_id=ID,
        service_name=SERVICE,
        params=GenerationParams(**params),
        formatter=Formatter.model_validate(formatter),
        bos_token_id=stored.facts.bos_token_id,
        vocab_size=stored.facts.vocab_size,
        slots=slots,
        threads=1,
        engine=engine,
        shape=shape_of(stored.facts, stored.profile),
    )
    return PredictPlan(predictor=config, store=stored.store, weights_key=stored.key)


def submitted_plan(model: Path, work: Path, engine=BUNDLED, profile=None, **values):
    """With what intake makes of these values of a submission."""
    spec = SubmissionSpec(model_repo="local/model", **values)
    intake = check_request(SubmissionRequest(spec=spec, places={"model_repo": ref_to(model)}), Settings(home=work))
    spec, facts = intake.spec, intake.facts
    plan = stored_plan(model, work, slots=2, engine=engine, profile=profile, **spec.generation_params.model_dump())
    plan.predictor.formatter = formatter_of(spec.formatter, facts, spec.chat_template_kwargs)
    plan.predictor.unquantized = profile == "f16"
    plan.predictor.parsers = parsers_of(spec, facts)
    return plan


@contextmanager
def openai_client(url, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=direct) as client:
        yield client


@contextmanager
def running(plan, work):
    serving = LocalServing(work / "workers", "test")
    serving.start(WORKER, "predict", plan.model_dump_json())
    try:
        url = serving.result(WORKER, print, lambda: None)["url"]
        predictor = psutil.Process(int((work / "workers" / WORKER / "pid").read_text()))
        yield Endpoint(url, serving, predictor, predictor.children()[0])
    finally:
        wait_until(lambda: serving.remove(WORKER))


def wait_until(condition):
    """The limit only keeps a broken product from hanging the tests."""
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found
