"""Submission ids and service names, spelt as Chaiverse spells them."""

import hashlib
import re
import secrets

from guanaco_assets.submission.gguf_names import QUANTIZATION_TAG, model_stem
from guanaco_assets.submission.spec import ModelRef

MAX_ID_LENGTH = 32
ID_PATTERN = re.compile(r"[a-z0-9-]{1,32}(?:_\d+)?_v\d+")
PRIVATE = "private"  # What the public is told of a private source.
ANONYMOUS_ID = re.compile(rf"{PRIVATE}_[0-9a-f]{{10}}".encode())
_OF_A_GRID = re.compile(r" \w+=\S")


def slug(repo: str) -> str:
    return re.sub(r"[^a-z0-9]", "-", repo.lower())


def title(ref: ModelRef) -> str:
    """What ids and names are made from: the repo, or a GGUF file's own name after the repo's owner."""
    if not ref.chosen_file:
        return ref.model_repo
    owner, slash, _ = ref.repo.rpartition("/")
    return owner + slash + model_stem(ref.chosen_file)


def submission_id(repo: str, version: int, *, keep_tag: bool = False) -> str:
    """With `keep_tag`, an id that is cut still shows its quantization, which is all that tells a repo's files apart."""
    suffix = f"_v{version}"
    if len(slug(repo) + suffix) > MAX_ID_LENGTH:
        digest = int(hashlib.sha256(repo.encode()).hexdigest(), 16)
        suffix = f"_{digest % 100_000}{suffix}"
        if keep_tag and (tags := list(QUANTIZATION_TAG.finditer(repo))):
            suffix = f"-{slug(tags[-1][0])}{suffix}"
            start = slug(repo[: tags[-1].start()])[: max(MAX_ID_LENGTH - len(suffix), 0)]
            return (start.rstrip("-") + suffix).lstrip("-")
    return slug(repo)[: MAX_ID_LENGTH - len(suffix)] + suffix


def anonymous_id() -> str:
    """For a model whose own id would name a private source. It is random, since a hash could be guessed."""
    return f"{PRIVATE}_{secrets.token_hex(5)}"


def public_name(model_name: str | None, submission_id: str, public_id: str) -> str:
    """Of a model with a private source. The name that `--vary` makes begins with the source's."""
    was_chosen = model_name and model_name != submission_id and not _OF_A_GRID.search(model_name)
    return model_name if model_name and was_chosen else public_id


def hosted_service_name(name: str) -> str:
    """No submission's is like it, since theirs end in a version."""
    return f"hosted-{hashlib.sha256(name.lower().encode()).hexdigest()[:12]}"


def service_name(submission_id: str) -> str:
    return re.sub(r"[-_]+", "-", submission_id)
