"""Adds to tokenizer.json the tokens that only the files beside it name, as transformers does when it loads them."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from guanaco_assets.weights.source.files import MetadataReader, parse_object, read_whole
from guanaco_assets.weights.tokenizer.building import TOKEN_FLAGS
from guanaco_assets.weights.tokenizer.files import (
    ADDED_TOKENS_FILE,
    SETTINGS_FILE,
    refusing_malformed,
    tokenizer_json,
)
from guanaco_assets.weights.values import TOKENIZER_FILE


class WholeTokenizer(NamedTuple):
    content: bytes
    has_gained_tokens: bool = False
    warnings: tuple[str, ...] = ()


def whole_tokenizer(files: MetadataReader, rows: int) -> WholeTokenizer:
    """The model's tokenizer.json, with every added token for which the embedding has a row."""
    content, label = tokenizer_json(files), files.source.label
    with refusing_malformed(label):
        file, named = _named_tokens(files)
        if not named:
            return WholeTokenizer(content)
        tokenizer = parse_object(content, f"{TOKENIZER_FILE} in {label}")
        gained, left_out = _add(tokenizer, named, rows)
    warning = (
        f"{file} names tokens that are read as text, such as {left_out and left_out[0][:80]!r}: the embedding has no "
        f"row for their ids, or {TOKENIZER_FILE} gives those to other tokens. Save the tokenizer again."
    )
    if gained:
        files.read(file)  # A folder is known by the files that were needed, and this one may not have been so far.
        content = json.dumps(tokenizer).encode()
    return WholeTokenizer(content, gained, (warning,) * bool(left_out))


def _named_tokens(files: MetadataReader) -> tuple[str, dict[int, Mapping[str, Any]]]:
    if listed := files.read_object(SETTINGS_FILE).get("added_tokens_decoder"):
        return SETTINGS_FILE, {int(number): token for number, token in listed.items()}
    if ADDED_TOKENS_FILE not in files.source.names:
        return SETTINGS_FILE, {}
    ids = parse_object(read_whole(files.source, ADDED_TOKENS_FILE), f"{ADDED_TOKENS_FILE} in {files.source.label}")
    return ADDED_TOKENS_FILE, {int(number): {"content": text, "special": True} for text, number in ids.items()}


def _add(tokenizer: dict[str, Any], named: Mapping[int, Mapping[str, Any]], rows: int) -> tuple[bool, list[str]]:
    """Whether any was added, and those that could not be."""
    vocab, added = tokenizer["model"]["vocab"], tokenizer.get("added_tokens") or []
    if not isinstance(vocab, dict):  # not BPE, which is refused by name later
        return False, []
    known = {token["content"]: token["id"] for token in added}
    taken, new, left_out = {*vocab.values(), *known.values()}, [], []
    for number, token in sorted(named.items()):
        text = token["content"]
        if text in known:
            continue
        if text not in vocab and (number in taken or not 0 <= number < rows):
            left_out.append(text)
            continue
        # The library numbers an added token anew, unless the vocabulary has it too.
        known[text] = vocab.setdefault(text, number)
        flags = {flag: bool(token.get(flag)) for flag in (*TOKEN_FLAGS, "special")}
        new.append({"id": known[text], "content": text, **flags})
    if new:
        vocab.update({text: number for text, number in known.items() if text not in vocab and number < rows})
        tokenizer["added_tokens"] = sorted([*added, *new], key=lambda token: token["id"])
    return bool(new), left_out
