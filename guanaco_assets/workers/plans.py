"""The plans of workers that join parts which know nothing of each other."""

from pathlib import Path

from pydantic import BaseModel

from guanaco_assets.predictor.plan import ModelFiles, PredictorConfig
from guanaco_assets.settings.engines import EngineName
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import MODEL_FILE, SAFETENSORS_FILE, SCORE_HEAD_FILE, TOKENIZER_FILE, StoreLocation


class FetchPlan(BaseModel):
    store: StoreLocation
    keys: list[str]


class PredictPlan(BaseModel):
    predictor: PredictorConfig
    store: StoreLocation
    weights_key: str
    reward_key: str | None = None
    prefetched: bool = False  # In a Pod, whose predictor has no access to the store.

    def weights_folder(self, key: str, report: Report = lambda _: None) -> Path:
        """Verified against the manifest, now or by the `fetch` worker."""
        return self.store.cache_dir / key if self.prefetched else open_store(self.store).fetch(key, report)


def files_in(folder: Path, engine: EngineName = "llama.cpp") -> ModelFiles:
    weights = SAFETENSORS_FILE if engine == "vllm" else MODEL_FILE
    return ModelFiles(folder / weights, folder / TOKENIZER_FILE, folder / SCORE_HEAD_FILE)
