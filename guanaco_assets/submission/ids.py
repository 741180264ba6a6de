"""Submission ids and service names, spelt as Chaiverse spells them."""

import hashlib
import re
import secrets

MAX_ID_LENGTH = 32
ID_PATTERN = re.compile(r"[a-z0-9-]{1,32}(?:_\d+)?_v\d+")
PRIVATE = "private"  # What the public is told of a private source.
ANONYMOUS_ID = re.compile(rf"{PRIVATE}_[0-9a-f]{{10}}".encode())
_OF_A_GRID = re.compile(r" \w+=\S")


def slug(repo: str) -> str:
    return re.sub(r"[^a-z0-9]", "-", repo.lower())


def submission_id(repo: str, version: int) -> str:
    suffix = f"_v{version}"
    if len(slug(repo) + suffix) > MAX_ID_LENGTH:
        digest = int(hashlib.sha256(repo.encode()).hexdigest(), 16)
        suffix = f"_{digest % 100_000}{suffix}"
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
