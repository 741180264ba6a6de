"""What a developer submits, and the checks that need no model."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import redact
from guanaco_assets.submission.formatter import NAMES, Formatter, FormatterChoice, read_choice
from guanaco_assets.submission.gguf_names import is_gguf_name
from guanaco_assets.submission.reply_options import TemplateVariables
from guanaco_assets.validation import fits_a_header, no_boolean, problems

IGNORED_KEYS = ("platform", "cluster_name", "validate_params")
MAX_BEST_OF = 16
MAX_NAME_LENGTH = 100
_MAX_FAULTS_SHOWN = 40
_AS_GIVEN: Any = Annotated[str, WithJsonSchema({"enum": list(NAMES)})] | Formatter | None  # For the API's documents.
# Controls, line breaks, and marks that reverse the text after them. Joiners are allowed: emoji hold them.
_NOT_IN_A_NAME = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _listed(words: Any) -> Any:
    """One word is a list of one. An empty word is how a form says "none"."""
    words = [words] if isinstance(words, str) else words
    return [word for word in words if word != ""] if isinstance(words, list | tuple) else words


Temperature = Annotated[float, Field(ge=0)]
TopP = Annotated[float, Field(ge=0, le=1)]
MinP = Annotated[float, Field(ge=0, le=1)]
# Other tools switch it off with 0 or with -1.
TopK = Annotated[int, Field(ge=-1, lt=2**31), AfterValidator(lambda count: max(count, 0))]
Penalty = Annotated[float, Field(ge=-2, le=2)]
# It divides, so 0 can only mean "off".
RepetitionPenalty = Annotated[float, Field(ge=0), AfterValidator(lambda penalty: penalty or 1.0)]
StoppingWords = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_listed)]
ParserName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
BestOf = Annotated[int, Field(ge=1, le=MAX_BEST_OF)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _null_means_left_out(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError("should be a mapping of keys to values")
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}

    _no_booleans = field_validator("*", mode="before")(no_boolean)


class GenerationParams(_Section):
    """These defaults are those of a role-play formatter. A model's own template has others."""

    temperature: Temperature = 1.0
    top_p: TopP = 1.0
    min_p: MinP = 0.0
    top_k: TopK = 40
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: RepetitionPenalty = 1.0
    stopping_words: StoppingWords = ("\n",)
    max_input_tokens: int = Field(1024, ge=1, lt=2**31)
    max_output_tokens: int = Field(64, ge=1, lt=2**31)
    best_of: BestOf = 8

    @property
    def context(self) -> int:
        """The tokens that an endpoint holds for one request."""
        return self.max_input_tokens + self.max_output_tokens

    def fitted_to(self, context_length: int) -> "GenerationParams":
        """An input length that was left out shrinks to fit the model. One set by hand must fit."""
        room = context_length - self.max_output_tokens
        if self.max_input_tokens <= room:
            return self
        if room < 1 or "max_input_tokens" in self.model_fields_set:
            raise RefusedError(
                f"max_input_tokens ({self.max_input_tokens}) plus max_output_tokens "
                f"({self.max_output_tokens}) is more than the model's context of {context_length} tokens. "
                "Lower them, or leave max_input_tokens out."
            )
        return self.model_copy(update={"max_input_tokens": room})


class SubmissionSpec(_Section):
    model_repo: str = Field(min_length=1, max_length=300)
    revision: str | None = Field(None, max_length=200)
    subfolder: str | None = Field(None, max_length=200)
    base_repo: str | None = Field(None, max_length=300)
    model_name: str | None = Field(None, max_length=MAX_NAME_LENGTH)
    quantization: Literal["q8", "q4", "f16"] = "q8"
    generation_params: GenerationParams = GenerationParams()
    formatter: FormatterChoice = Field(Formatter(), description="Left out: `auto`, if the model has a chat template.")
    chat_template_kwargs: TemplateVariables = None
    tool_call_parser: ParserName | None = None
    reasoning_parser: ParserName | None = None
    reward_repo: str | None = Field(None, max_length=300)
    reward_formatter: FormatterChoice | None = None
    hf_token: SecretStr | None = Field(None, exclude=True)

    # Read here, so that a fault is told once, and not for each member of the union.
    _formatters = field_validator("formatter", "reward_formatter", mode="before", json_schema_input_type=_AS_GIVEN)(
        read_choice
    )

    @field_validator("quantization", mode="before")
    @classmethod
    def _read_chaiverse_profile(cls, profile: Any) -> Any:
        name = profile.strip().lower() if isinstance(profile, str) else profile
        return "q8" if name == "s0" else name

    @field_validator("model_repo", "revision", "subfolder", "base_repo", "model_name", "reward_repo", mode="before")
    @classmethod
    def _one_line_or_nothing(cls, text: Any) -> Any:
        if not isinstance(text, str):
            return text
        if _NOT_IN_A_NAME.search(text.strip()):
            raise ValueError("should be one line, with no control characters")
        return text.strip() or None

    @field_validator("chat_template_kwargs")
    @classmethod
    def _can_be_stored(cls, variables: Any) -> Any:
        """YAML has dates and infinities, which JSON has not."""
        try:
            return json.loads(json.dumps(variables, default=str, ensure_ascii=False, allow_nan=False).encode())
        except (ValueError, TypeError):
            raise ValueError("should hold only text, finite numbers, true, false, lists and mappings") from None

    @field_validator("reward_repo")
    @classmethod
    def _default_is_no_repo(cls, repo: str | None) -> str | None:
        return None if repo == "default" else repo

    @field_validator("subfolder")
    @classmethod
    def _stay_in_the_repo(cls, subfolder: str | None) -> str | None:
        parts = [part for part in re.split(r"[/\\]", subfolder or "") if part not in ("", ".")]
        if ".." in parts:
            raise ValueError("should be a folder inside the repo")
        return "/".join(parts) or None

    @field_validator("hf_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        text = token.get_secret_value().strip() if token else ""
        if not fits_a_header(text):
            raise ValueError("should be a Hugging Face token, with no spaces in it")
        return SecretStr(text) if text else None

    @property
    def token(self) -> str | None:
        return self.hf_token.get_secret_value() if self.hf_token else None


class ModelRef(BaseModel):
    """Where a model comes from: the hub, a folder, or a `url` in S3. Callers ask what it can do, not which it is.

    The `repo` of a folder is `local/<name>`, and of a `url` `s3/<name>`. `weights/source/opening.py` opens each.
    """

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    repo: str
    revision: str | None = None
    subfolder: str | None = None
    folder: Path | None = None
    url: str | None = None
    # Which of the GGUF models there: a file's name, or a quantization's tag such as Q4_K_M.
    choice: str | None = None

    @classmethod
    def of(cls, model_repo: str, folder: Path | None = None, url: str | None = None) -> "ModelRef":
        """Reads `model_repo` back. The name of a folder or of a prefix in S3 may hold a colon of its own."""
        repo = f"local/{folder.name}" if folder else f"s3/{url.rpartition('/')[2]}" if url else model_repo.split(":")[0]
        if not model_repo.startswith(f"{repo}:"):
            return cls(repo=model_repo, folder=folder, url=url)
        return cls(repo=repo, folder=folder, url=url, choice=model_repo.removeprefix(f"{repo}:"))

    @property
    def model_repo(self) -> str:
        """As a spec and a record have it."""
        return f"{self.repo}:{self.choice}" if self.choice else self.repo

    @property
    def chosen_file(self) -> str | None:
        return self.choice if self.choice and is_gguf_name(self.choice) else None

    @property
    def private_source(self) -> str | None:
        """The `private_place` with the choice, as the operator would write it."""
        place = self.private_place
        if not (place and self.choice):
            return place
        reads_as_a_path = self.chosen_file and ":" not in (self.url or "").removeprefix("s3://")
        return f"{place}{'/' if reads_as_a_path else ':'}{self.choice}"

    @property
    def private_place(self) -> str | None:
        """Its folder or its address in S3, which only the operator may name."""
        return str(self.folder) if self.folder else self.url

    @property
    def kind(self) -> str:
        """For messages."""
        return "a folder of this machine" if self.folder else "in S3" if self.url else "on the hub"

    @property
    def is_local(self) -> bool:
        """Whether only this machine can read it, which it then does at no cost."""
        return self.folder is not None

    @property
    def has_revisions(self) -> bool:
        """Without them, its files may change under the same name."""
        return self.is_on_the_hub

    def at(self, commit: str) -> "ModelRef":
        return self.model_copy(update={"revision": commit}) if self.has_revisions else self

    @property
    def is_on_the_hub(self) -> bool:
        """Nothing else is read with a token."""
        return self.private_place is None

    @property
    def identity(self) -> list[str]:
        """As on the hub, case does not tell repos apart. A GGUF model is known by its files instead."""
        return [self.repo.lower(), (self.subfolder or "").strip("/")]

    def address_of(self, name: str) -> str:
        """Of one of its files. It is the same however the place was named."""
        repo, subfolder = self.identity
        return "/".join(filter(None, [self.private_place or repo, subfolder, name]))


class SubmissionRequest(BaseModel):
    """A spec as it was read. Folders and addresses in S3 are no fields of it, so only the operator can name one."""

    model_config = ConfigDict(frozen=True)

    spec: SubmissionSpec
    # Those folders and addresses, by the field that they stand for.
    places: dict[str, ModelRef] = {}
    # The facts of the submission that this one repeats.
    earlier: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()

    @property
    def model(self) -> ModelRef:
        spec, place = self.spec, self.places.get("model_repo") or ModelRef.of(self.spec.model_repo)
        return place.model_copy(update={"revision": spec.revision, "subfolder": spec.subfolder})

    @property
    def may_need_token(self) -> bool:
        """Whether any of its models may be on the hub. Only a folder shows at once that it names no base."""
        model, spec = self.model, self.spec
        if any(
            getattr(spec, field) and field not in self.places for field in ("model_repo", "base_repo", "reward_repo")
        ):
            return True
        if "base_repo" in self.places:
            return False
        return not model.folder or (model.folder / (model.subfolder or "") / "adapter_config.json").exists()


def parse_spec(
    given: Mapping[str, Any], origin: str = "The submission", faults: Sequence[str] = ()
) -> SubmissionRequest:
    """Refuses with every fault in one message, beginning with the `faults` that the caller found."""
    values = {key: value for key, value in given.items() if key not in IGNORED_KEYS}
    if token := values.pop("hf_auth_token", None):
        values["hf_token"] = values.get("hf_token") or token
    try:
        spec = SubmissionSpec.model_validate(values)
    except ValidationError as error:
        raise _refusal(origin, [*faults, *problems(error, SubmissionSpec)]) from None
    if faults:
        raise _refusal(origin, faults)
    warnings = [f"{key} is ignored: it only applies to Chaiverse." for key in IGNORED_KEYS if key in given]
    if spec.reward_formatter and not spec.reward_repo:
        warnings.append("reward_formatter is ignored, since there is no reward_repo.")
    formatter = spec.formatter if isinstance(spec.formatter, Formatter) else None
    templates = formatter.templates if formatter else []
    if any("\\n" in text for text in (*spec.generation_params.stopping_words, *templates)):
        warnings.append(
            'A stopping word or template holds a backslash and an n. For a line break, write "\\n" in double quotes.'
        )
    if formatter and "{message}" not in formatter.user_template:
        warnings.append("user_template has no {message}, so the model never sees what a user writes.")
    return SubmissionRequest(spec=spec, warnings=tuple(warnings))


def _refusal(origin: str, faults: Sequence[str]) -> RefusedError:
    # A slip in the punctuation can turn a token into a key, and keys are quoted.
    lines = [redact(fault) for fault in faults[:_MAX_FAULTS_SHOWN]]
    if len(faults) > len(lines):
        lines.append(f"and {len(faults) - len(lines)} more.")
    return RefusedError("\n  ".join([f"{origin} needs mending:", *lines]))
