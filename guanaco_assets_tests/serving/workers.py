"""Starts real workers on a site's serving backend, with no lifecycle around them."""

import secrets

from guanaco_assets.lifecycle.stages.endpoints import predict_order
from guanaco_assets.lifecycle.stages.quantize import quantize_order
from guanaco_assets.lifecycle.stages.wanted_weights import wanted_weights
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.weights.quantize import quantize
from guanaco_assets_tests.harness import SMALL, eventually
from guanaco_assets_tests.samples import DEVELOPER
from guanaco_assets_tests.weights.plans import facts_of

TOKEN = "the-submitters-token"
# Text that a shell, YAML or Kubernetes would take for something else.
AWKWARD = '$(HOME) $HOME `id` "quoted": - #'


class Workers:
    def __init__(self, site, hub, model):
        self.site, self.hub, self.installation = site, hub, site.installation
        self.serving = site.installation.serving
        # Never used twice, like those of leases: a node keeps a Secret of one name in its cache.
        self.job, self.endpoint = (f"{role}-{secrets.token_hex(4)}" for role in ("job", "endpoint"))
        hub.add("org/tiny", model, token=TOKEN)
        found = facts_of("org/tiny", TOKEN)
        spec = SubmissionSpec(model_repo="org/tiny", generation_params={**SMALL, "stopping_words": [AWKWARD]})
        with self.installation.registry.write() as registry:
            facts = found.model_dump(mode="json")
            self.submission = registry.submissions.add(spec, facts, DEVELOPER, evaluate_only=False)
        [self._wanted] = wanted_weights(self.installation.settings, self.submission)
        self.key = self._wanted.key

    def start_job(self, token=TOKEN):
        self._start(self.job, quantize_order(self.installation, self.submission.id, self._wanted, self.job, token))

    def start_held_up_job(self):
        """It stays half-way through its download until `hub.stalled` is cleared."""
        self.hub.stalled.add("model.safetensors")
        self.hub.transfers.clear()
        self.start_job()
        eventually(lambda: "model.safetensors" in [one.name for one in self.hub.transfers], "the download to begin")

    def store_weights(self):
        plan = quantize_order(self.installation, self.submission.id, self._wanted, "test", TOKEN).plan
        here = {name: self.site.folder / name for name in ("download_dir", "scratch_dir")}
        quantize(plan.model_copy(update=here), print)

    def start_endpoint(self, name=None):
        name, hardware = name or self.endpoint, self.installation.settings.hardware
        weights = {"key": self.key, "size_bytes": 10**6, "file_format": "gguf"}
        self._start(name, predict_order(self.installation, self.submission, weights, name, hardware))

    def wait(self, name, report=print, check=lambda: None, placed=print):
        return self.serving.result(name, report, check, placed)

    def remove(self, name):
        eventually(lambda: self.serving.remove(name), f"{name} to go")

    def _start(self, name, order):
        needs = order.needs(self.installation, name, self.installation.settings.hardware)
        self.serving.start(name, order.worker, order.plan.model_dump_json(), needs)
