"""Reads SOURCE: a hub id, a model page's URL, a model folder, a GGUF file, an address in S3 or a submission file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from guanaco_assets.submission.documents import read_document
from guanaco_assets.submission.gguf_names import QUANTIZATION_TAG, is_gguf_name
from guanaco_assets.submission.spec import ModelRef, SubmissionRequest, parse_spec

_HUB_REPO = re.compile(r"(?:\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_HUB_PAGE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/([^?#]*)\??([^#]*).*", re.IGNORECASE)
_S3_ADDRESS = re.compile(r"s3://[A-Za-z0-9][\w.-]{1,254}(/[^/\x00-\x1f]+)*")
_WORD = re.compile(r"\w[\w.+-]*")
# Its last colon is that of a time in a folder's name.
_TIMED_PATH = re.compile(r".*\d\d:\d\d[^:/]*/[^:]*")
_NOT_MODEL_PAGES = ("datasets", "spaces", "collections", "papers", "docs", "blog", "models")
_VIEWS = ("tree", "blob", "resolve", "commit")
_FILE_SUFFIXES = (".yaml", ".yml", ".json")

# os.path is used below because it answers where Path raises: on a name that is too long, or an unknown ~user.
# ruff: noqa: PTH111, PTH112, PTH113


def locate_model(named: str, base: Path | None) -> ModelRef:
    """A model named in one line. It can be in a folder or S3 only given a `base` for paths. Raises ValueError."""
    if place := _private_place(named, base):
        return place
    located = _on_the_hub(named, {})
    return ModelRef.of(located.pop("model_repo")).model_copy(update=located)


def read_source(source: str, base_repo: str | None = None) -> SubmissionRequest:
    """For a caller on this machine, who may name its files and folders. `base_repo` outranks a submission file's."""
    path = Path(os.path.expanduser(source))
    is_address = "://" in source or _HUB_PAGE.fullmatch(source)
    named_like_a_file = path.suffix.lower() in _FILE_SUFFIXES and not is_address
    is_model = os.path.isdir(path) or is_gguf_name(source)
    if not is_model and (os.path.exists(path) or named_like_a_file):  # noqa: PTH110
        return _request(read_document(path), str(path), path.parent, base_repo)
    return _request({"model_repo": source}, "The submission", Path(), base_repo)


def hub_request(values: Mapping[str, Any]) -> SubmissionRequest:
    """For a caller elsewhere, who may name a hub repo and nothing on this machine or in S3."""
    return _request(values, "The submission", None)


def _request(
    values: Mapping[str, Any], origin: str, base: Path | None, base_repo: str | None = None
) -> SubmissionRequest:
    """Paths in `values` start at `base`. One in `base_repo` was typed, and starts at the working directory."""
    located: dict[str, str] = {}
    places: dict[str, ModelRef] = {}
    faults = []
    if isinstance(named := values.get("model_repo"), str):
        try:
            if place := _private_place(named.strip(), base):
                if values.get("revision"):
                    raise ValueError(f"is {place.kind}, which has no revisions. Leave revision out")
                places["model_repo"] = place
            else:
                located = _on_the_hub(named.strip(), values)
        except ValueError as error:
            # A stand-in lets the other fields be checked, for the same message.
            located = {"model_repo": "org/name"}
            faults.append(f"model_repo: {error}.")
    for field in ("base_repo", "reward_repo"):
        typed = field == "base_repo" and base_repo is not None
        named = base_repo if typed else values.get(field)
        if isinstance(named, str) and (typed or named.strip() not in ("", "default")):
            try:
                if (place := locate_model(named.strip(), Path() if typed else base)).choice:
                    raise ValueError("names a GGUF model, which only model_repo may. Name the model in safetensors")
                if place.private_place:
                    places[field] = place
                located[field] = named
            except ValueError as error:
                faults.append(f"{'--base' if typed else field}: {error}.")
    located |= {field: place.model_repo for field, place in places.items()}
    return parse_spec({**values, **located}, origin, faults).model_copy(update={"places": places})


def _private_place(named: str, base: Path | None) -> ModelRef | None:
    if named.lower().startswith("s3://"):
        if base is None:
            raise ValueError(
                "is in S3, which only the operator may name, in a command on the server. Upload it to the hub"
            )
        return _in_s3(named[5:])
    return _on_this_machine(named, base) if base and named else None


def _in_s3(path: str) -> ModelRef:
    """S3 is not asked, so only what looks like a choice is one. A slash at the end says that there is none."""
    prefix, choice = path.rstrip("/"), None
    before, colon, after = path.rpartition(":")
    is_choice = _is_file_choice(after) or QUANTIZATION_TAG.fullmatch(after)
    if colon and is_choice and not _TIMED_PATH.fullmatch(path):
        prefix, choice = before.rstrip("/"), after
    elif "/" in path and is_gguf_name(path):
        prefix, _, choice = path.rpartition("/")
    if not _S3_ADDRESS.fullmatch(url := f"s3://{prefix}"):
        raise ValueError("is no address in S3. Write it like s3://bucket/run/checkpoint-500")
    return ModelRef(repo=f"s3/{url.rpartition('/')[2]}", url=url, choice=choice)


def _on_this_machine(named: str, base: Path) -> ModelRef | None:
    def in_folder(folder: Path, choice: str | None = None) -> ModelRef:
        return ModelRef(repo=f"local/{folder.resolve().name}", folder=folder.resolve(), choice=choice)

    path = base / os.path.expanduser(named)
    if os.path.isdir(path):
        return in_folder(path)
    if is_gguf_name(named) and os.path.isfile(path):
        return in_folder(path.parent, path.name)  # A link is not followed: in the hub's cache, it leads to a hash.
    before, _, after = named.rpartition(":")
    if before and _is_choice(after) and os.path.isdir(folder := base / os.path.expanduser(before)):
        return in_folder(folder, after)
    is_path = named.startswith((".", "/", "~"))
    if is_gguf_name(named) and not before and (is_path or os.path.isdir(path.parent)):
        raise ValueError(f"there is no file {path.absolute()}. Check the path")
    if is_path:
        raise ValueError(f"there is no folder {path.absolute()}. Check the path")
    return None


def _is_choice(text: str) -> bool:
    """Any word will do: the source is listed later, and a refusal then gives the choices."""
    return bool(_WORD.fullmatch(text)) or _is_file_choice(text)


def _is_file_choice(text: str) -> bool:
    return is_gguf_name(text) and not text.startswith("/")


def _on_the_hub(named: str, values: Mapping[str, Any]) -> dict[str, str]:
    chosen, revision, subfolder = _split(named)
    repo, colon, choice = chosen.partition(":")
    if not _HUB_REPO.fullmatch(repo) or ".." in repo or (colon and not _is_choice(choice)):
        raise ValueError(
            "is not a Hugging Face model. Write org/name, org/name@revision, org/name:Q4_K_M for one of its GGUF "
            "files, or the address of the model's page on huggingface.co"
        )
    located = {"model_repo": repo if choice == "latest" else chosen}  # Ollama's word for no choice.
    for name, value in (("revision", revision), ("subfolder", subfolder)):
        if not value:
            continue
        given = values.get(name) or ""
        if not isinstance(given, str) or given.strip(" /") not in ("", value):
            raise ValueError(f"names {name} {value}, and the field {name} names another. Keep one")
        located[name] = value
    return located


def _split(named: str) -> tuple[str, str, str]:
    """The repo with its choice, the revision and the subfolder, each empty when not named."""
    page = _HUB_PAGE.fullmatch(named)
    if not page:
        return *_without_revision(named), ""
    parts = [unquote(part) for part in page[1].split("/") if part]
    if not parts or parts[0] in _NOT_MODEL_PAGES:
        return "", "", ""
    # The oldest models, such as gpt2, have no organisation.
    length = 1 if len(parts) > 2 and parts[1] in _VIEWS and parts[2] not in _VIEWS else 2
    repo, view = "/".join(parts[:length]).removesuffix(".git"), parts[length:]
    if view[1:3] == ["refs", "pr"]:
        view[1:4] = ["/".join(view[1:4])]
    if is_gguf_name(shown := parse_qs(page[2].replace("+", "%2B")).get("show_file_info", [""])[0]):
        # The hub's viewer names the file from the top of the repo, whichever page it lies over.
        revision = view[1] if len(view) > 1 and view[0] in _VIEWS else ""
        view = ["blob", revision, *shown.strip("/").split("/")]
    match view:
        case ["blob" | "resolve", revision, *folders, file] if is_gguf_name(file):
            return f"{repo}:{file}", revision, "/".join(folders)
        case ["tree" | "commit", revision, *folders] | ["blob" | "resolve", revision, *folders, _]:
            return repo, revision, "/".join(folders)
        case _:
            return *_without_revision(repo), ""


def _without_revision(named: str) -> tuple[str, str]:
    """The revision may come before the choice or after it. Git allows no colon in one."""
    repo, colon, choice = named.partition(":")
    repo, at, revision = repo.partition("@")
    if not (at or is_gguf_name(choice)):
        choice, _, revision = choice.partition("@")
    return repo.rstrip("/") + colon + choice, revision
