"""Decides how a conversation's reply is drawn: freely, under a grammar, or through the engine's parsers."""

from dataclasses import replace
from os.path import commonprefix

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.draws import Draw, Parsing
from guanaco_assets.predictor.own_format import OwnFormat
from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.predictor.prompt import Prompt, PromptBuilder
from guanaco_assets.predictor.schemas import require_valid
from guanaco_assets.redaction import printable
from guanaco_assets.submission.conversation import Conversation, Unfinished
from guanaco_assets.submission.formatter import Formatter, Piece
from guanaco_assets.submission.reply_options import Json

_NEEDS_OWN_TEMPLATE = "it needs the model's own chat template, and this submission has a role-play formatter"


def require_possible(conversation: Conversation, formatter: Formatter | OwnFormat, parsers: Parsers) -> None:
    require_read(conversation.chat_template_kwargs, formatter, parsers)
    if schema := conversation.json_schema_of_reply:
        require_valid(schema)
    if conversation.shown_tools:
        if not isinstance(formatter, OwnFormat):
            raise RefusedError(f"tools: {_NEEDS_OWN_TEMPLATE}. Leave tools out, or submit it with `formatter: auto`.")
        if not formatter.shows_tools:
            raise RefusedError("tools: this model's chat template has no place for tools. Leave them out.")
        if not parsers.tool_calls:
            raise RefusedError("tools: the form of this model's calls is not known. Submit it with a tool_call_parser.")
        if schema:
            raise RefusedError(
                "response_format: the engines would then call none of the tools. Send it with `tool_choice: none`."
            )
    if isinstance(conversation, Unfinished) and (conversation.shown_tools or conversation.response_format):
        raise RefusedError("continue_final_message: cannot go with tools or response_format. Leave one out.")


def require_read(variables: Json | None, formatter: Formatter | OwnFormat, parsers: Parsers) -> None:
    for name, value in (variables or {}).items():
        if name in ("enable_thinking", "thinking") and value is False and not parsers.thinking:
            continue  # It is off already.
        field = name if name == "reasoning_effort" else "chat_template_kwargs"
        if not isinstance(formatter, OwnFormat):
            raise RefusedError(f"{field}: {_NEEDS_OWN_TEMPLATE}. Leave it out, or use `formatter: auto`.")
        if not formatter.reads(name):
            raise RefusedError(
                f"{field}: the model's chat template does not read {printable(name[:60])}, so it would "
                "change nothing. Leave it out."
            )


def may_think(prompt: Prompt, parsers: Parsers) -> bool:
    return parsers.may_think_after(prompt.text)


def parser_warnings(formatter: Formatter | OwnFormat, parsers: Parsers, named: str | None) -> list[str]:
    """`named` is the submission's own `reasoning_parser`."""
    if named or parsers.thinking or not (isinstance(formatter, OwnFormat) and formatter.shows_thinking):
        return []
    return [
        "The model's chat template has a place for thinking, in a form that is not known, so any thinking will be "
        "taken for a part of the reply. Name one of vLLM's parsers as reasoning_parser, or `none` to accept that."
    ]


def shaped(draw: Draw, conversation: Conversation, prompt: Prompt, prompts: PromptBuilder, parsers: Parsers) -> Draw:
    draw = replace(draw, json_schema=conversation.json_schema_of_reply)
    thinks = may_think(prompt, parsers) and not isinstance(conversation, Unfinished)
    if not (thinks or conversation.shown_tools):
        return draw
    assert isinstance(prompts.formatter, OwnFormat)
    tokenizer = prompts.tokenizer
    whole = tokenizer.as_safe_text(prompt.pieces)
    before = tokenizer.as_safe_text(prompts.formatter.pieces(prompt.cut_to or conversation, to_answer=False))
    history = commonprefix([whole, before])  # noqa: RUF071
    opening, tag, tag_ids = whole[len(history) :], parsers.opening, []
    if thinks and tag and tag not in opening and not whole.rstrip().endswith(tag):
        token = tokenizer.id_of(tag)
        tag_ids = tokenizer.without_bos().encode([Piece(tag, from_template=True)]) if token is None else [token]
    return replace(draw, parsing=Parsing(conversation, thinks, parsers, tuple(tag_ids), history, opening))
