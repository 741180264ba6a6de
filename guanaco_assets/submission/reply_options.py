"""What a conversation asks of its reply: tools to call, a form of JSON, and variables for the model's template."""

import json
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

Json = dict[str, Any]
# A conversation is known by the hash of its JSON, so what it does not use is left out.
UNLESS_SET: Any = Field(None, exclude_if=lambda value: value is None)
_GIVEN_BY_GUANACO = ("messages", "tools", "add_generation_prompt", "continue_final_message", "chat_template")
_A_TOOL = '{"type": "function", "function": {"name": "…", "parameters": {…}}}'


def _tools(given: Any) -> list[Json] | None:
    """Training data often has the list as a text, and each function without its wrapping."""
    try:
        tools = json.loads(given) if isinstance(given, str) and given else given
    except (ValueError, RecursionError):
        tools = given
    if tools and not isinstance(tools, list):
        raise ValueError(f"should be a list of {_A_TOOL}")
    return [_tool(tool) for tool in tools] if tools else None


def _tool(given: Any) -> Json:
    match given:
        case {"function": dict(function)} if given.get("type", "function") == "function":
            pass
        case dict() if given.get("type", "function") == "function":
            function = {key: value for key, value in given.items() if key != "type"}
        case _:
            function = {}
    function = {key: value for key, value in function.items() if value is not None}
    name, parameters, said = function.get("name"), function.get("parameters", {}), function.get("description", "")
    if not (name and isinstance(name, str) and isinstance(parameters, dict) and isinstance(said, str)):
        raise ValueError(f"each should be a function, like {_A_TOOL}")
    return {"type": "function", "function": function}


def _tool_choice(given: Any) -> Any:
    match given:
        case None | "none" | "auto" | "required" | {"type": "function", "function": {"name": str()}}:
            return given
    raise ValueError('should be none, auto, required, or {"type": "function", "function": {"name": "…"}}')


def _response_format(given: Any) -> Any:
    match given:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"} if len(given) == 1:
            return given
        case {"type": "json_schema", "json_schema": {"schema": dict()}}:
            return given
    raise ValueError('should be {"type": "json_object"} or {"type": "json_schema", "json_schema": {"schema": {…}}}')


def _variables(given: Json | None) -> Json | None:
    if taken := [name for name in given or () if name in _GIVEN_BY_GUANACO]:
        raise ValueError(f"cannot set {taken[0]}; leave it out")
    if not isinstance((given or {}).get("enable_thinking", False), bool):
        raise ValueError("enable_thinking should be true or false, with no quotes")
    return given or None


TemplateVariables = Annotated[Json | None, AfterValidator(_variables)]


class ReplyOptions(BaseModel):
    """In OpenAI's names and forms."""

    tools: Annotated[list[Json] | None, BeforeValidator(_tools)] = UNLESS_SET
    tool_choice: Annotated[str | Json | None, BeforeValidator(_tool_choice)] = UNLESS_SET
    parallel_tool_calls: bool | None = UNLESS_SET
    response_format: Annotated[Json | None, BeforeValidator(_response_format)] = UNLESS_SET
    chat_template_kwargs: TemplateVariables = UNLESS_SET

    @model_validator(mode="after")
    def _has_the_chosen_tool(self) -> Self:
        if self.must_call and not self.callable_tools:
            raise ValueError("tool_choice: asks for a tool that is not in tools")
        return self

    @property
    def options(self) -> Json:
        return self.model_dump(include=set(ReplyOptions.model_fields))

    @property
    def shown_tools(self) -> list[Json] | None:
        """A model that may call none is shown none, or it would write a call as text."""
        return None if self.tool_choice == "none" else self.tools

    @property
    def callable_tools(self) -> list[Json]:
        named = self.tool_choice["function"]["name"] if isinstance(self.tool_choice, dict) else None
        return [tool for tool in self.shown_tools or () if named in (None, tool["function"]["name"])]

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in (None, "none", "auto")

    @property
    def one_call_only(self) -> bool:
        return self.parallel_tool_calls is False or isinstance(self.tool_choice, dict)

    @property
    def json_schema_of_reply(self) -> Json | None:
        if self.response_format is None or self.must_call:
            return None
        return self.response_format.get("json_schema", {}).get("schema") or {"type": "object"}
