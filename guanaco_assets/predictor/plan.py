"""What an endpoint is told at its start, and what it says of itself once ready."""

from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.settings.engines import EngineName
from guanaco_assets.submission.formatter import Formatter, OwnTemplate
from guanaco_assets.submission.spec import GenerationParams

# Chaiverse's predictors all answer to this name, whatever they serve.
CHAIVERSE_MODEL_NAME = "GPT-J-6B-lit-v2"
# The engine ends a reply one token before its slot is full.
SPARE_TOKENS = 2
# In llama.cpp one thread serves one request, waiting included; too few would starve the health check under load.
HTTP_THREADS = 320
# Earlier states of a recurrent model that llama.cpp keeps in each slot, to go back to. Its own 32 take gigabytes.
SAVED_STATES = 3
VLLM_MAX_TEMPERATURE = 2
_CLOSING_TOKENS = 16


class EngineChoice(BaseModel):
    name: EngineName = "llama.cpp"
    program: str | None = None  # None is the bundled llama.cpp.
    options: tuple[str, ...] = ()
    gpus: int = 0
    gpu_bytes: int = 0  # Of the largest, if known.
    computes_fp8: bool = True
    own_container: bool = False


class ModelShape(BaseModel):
    kv_bytes_per_token: int = 0
    # The numbers of GPUs among which each layer can be divided.
    gpu_splits: tuple[int, ...] = (1,)
    # 0 where not known.
    layers: int = 0
    width: int = 0
    kv_heads: int = 0
    vocab_size: int = 0
    state_bytes_per_slot: int = 0
    weights_file: str | None = None  # If it is not named as Guanaco names its own.
    # Set if the sizes are estimates: what the cache's is multiplied by.
    cache_scale: float | None = None
    quantized_at_loading: bool = False
    has_experts: bool = False

    @property
    def is_estimated(self) -> bool:
        """Whether vLLM serves it as it is."""
        return self.cache_scale is not None


class RewardConfig(BaseModel):
    formatter: Formatter | OwnTemplate
    bos_token_id: int | None
    # For the conversation, and for the conversation with a reply.
    prompt_tokens: int
    window: int
    shape: ModelShape = ModelShape()

    @classmethod
    def fitted(
        cls,
        formatter: Formatter | OwnTemplate,
        params: GenerationParams,
        bos_token_id: int | None,
        context_length: int,
    ) -> Self:
        usable = context_length - SPARE_TOKENS
        # Another tokenizer may need more tokens for the same reply.
        reply_tokens = min(2 * params.max_output_tokens + _CLOSING_TOKENS, usable // 2)
        prompt_tokens = min(params.max_input_tokens, usable - reply_tokens)
        return cls(
            formatter=formatter,
            bos_token_id=bos_token_id,
            prompt_tokens=prompt_tokens,
            window=prompt_tokens + reply_tokens,
        )


class PredictorConfig(BaseModel):
    submission_id: str
    service_name: str
    params: GenerationParams
    formatter: Formatter | OwnTemplate
    bos_token_id: int | None
    vocab_size: int
    slots: int
    engine: EngineChoice = EngineChoice()
    shape: ModelShape = ModelShape()
    threads: int | None = None
    host: str = "127.0.0.1"
    port: int = 0
    parsers: Parsers = Parsers()
    unquantized: bool = False
    reward: RewardConfig | None = None
    # If set, OpenAI's chat route uses it in place of the formatter.
    chat_template: str | None = None
    template_variables: dict[str, bool] = {}  # For `chat_template`.
    only_scores: bool = False  # The model is a reward model that judges battles, and writes nothing.


class ModelFiles(NamedTuple):
    weights: Path
    tokenizer: Path
    score_head: Path  # Only a reward model has this file.


class EnginePlan(BaseModel):
    model_path: Path
    slots: int
    tokens_per_slot: int
    # A request takes this many slots, whose prompt is the same and at most this long.
    candidates: int = 1
    prompt_tokens: int = 0
    threads: int
    api_key: str
    for_scoring: bool = False
    parsers: Parsers = Parsers()
    f32_cache: bool = False
    parsers_template: str | None = None  # For llama.cpp.
    choice: EngineChoice = EngineChoice()
    shape: ModelShape = ModelShape()
    port: int = 0
    shares_memory: bool = True


class EndpointInfo(BaseModel):
    url: str
    engine: str
    slots: int
    threads: int
    cache_scale: float | None = None  # What the engine's own report makes of `ModelShape.cache_scale`.
