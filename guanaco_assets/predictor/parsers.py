"""Which of an engine's parsers read a model's tool calls and thinking. They go by vLLM's names."""

import re
from collections.abc import Mapping

from pydantic import BaseModel

OPEN_THINKING = "<think>"
THINK_TAGS, JSON_IN_TAGS, NONE = "qwen3", "hermes", "none"
_HARMONY, _GEMMA, _DSML = ("<|channel|>", "<|call|>"), "gemma4", "\uff5cDSML\uff5c"
# By the marks that a template holds, all of them. The first that matches counts. Some templates join a tag from parts.
# A form that vLLM has no parser for is listed where it would otherwise be taken for a later one.
_TOOL_CALLS: dict[tuple[str, ...], str] = {
    ("<|tool_call>",): _GEMMA,
    ("<start_function_call>",): "functiongemma",
    _HARMONY: "openai",
    ("<seed:tool_call>",): "seed_oss",
    ("<function=", "<parameter="): "qwen3_xml",
    ("<function=",): NONE,
    ("<minimax:tool_call>",): "minimax_m2",
    ("]<]minimax[>[",): "minimax_m3",
    ("<tool_sep", "<arg_key"): "hy_v3",
    ("<ifm|tool_call",): "k2_horizon",
    ("<arg_key>",): "glm45",
    ("<|tool_call_start|>",): "lfm2",
    ("List of tools: ", "<|im_start|>"): "lfm2",
    ("<|tool_calls_section_begin|>",): "kimi_k2",
    ("<|open|>", "<|close|>", "<|sep|>"): "kimi_k3",
    (_DSML, "function_calls>"): "deepseek_v32",
    (_DSML, "tool_calls>"): "deepseek_v4",
    # R1's distillations have these marks but offer no tools, and their vocabularies lack the parser's tokens.
    ("tool\u2581sep", " in tools ", "```json"): "deepseek_v3",
    ("tool\u2581sep", " in tools "): "deepseek_v31",
    ("<|tools_prefix|>",): "apertus",
    ("<function_calls>", "<functions>"): "olmo3",
    ("<function name=", "<param name="): "minicpm5",
    ("<|role_sep|>", "function call"): "gigachat3",
    ("<|content_invoke_tool_json|>",): "inkling",
    ("<atem:invoke",): "muse_glimmer",
    ("<tool_calls>",): NONE,
    ("<tool_call>",): JSON_IN_TAGS,
    ("[TOOL_CALLS]",): "mistral",
    ("<|tool_call|>",): "granite",
    ("ipython",): "llama3_json",
}
_THINKING: dict[tuple[str, ...], str] = {
    ("<|channel>",): _GEMMA,
    _HARMONY: "openai_gptoss",
    ("<seed:think>",): "seed_oss",
    ("<mm:think>",): "minimax_m3",
    ("<tool_sep", "<arg_key"): "hy_v3",
    ("<ifm|think",): "k2_horizon",
    ("<|open|>", "<|close|>", "<|sep|>"): "kimi_k3",
    ("<|content_thinking|>",): "inkling",
    ("to=self<|message|>",): "muse_glimmer",
    # Many families have a parser of their own for these tags. This one reads them all, and can be told they are off.
    (OPEN_THINKING,): THINK_TAGS,
    ("</think>",): THINK_TAGS,
    ("[THINK]",): "mistral",
}
# The tag with which a model may begin to think, or else answer at once.
_OPENINGS = {
    THINK_TAGS: OPEN_THINKING,
    "deepseek_r1": OPEN_THINKING,
    _GEMMA: "<|channel>",
    "seed_oss": "<seed:think>",
    "minimax_m3": "<mm:think>",
}
_CLOSED = re.compile(r"(?:</(?:\w+:)?think(?::\w+)?>|<channel\|>|<\|open\|>response<\|sep\|>)$")
# What tells these of vLLM's parsers that a reply begins within thinking. The others read `enable_thinking`.
_WITHIN_THINKING = {"hy_v3": {"reasoning_effort": "high"}, "minimax_m3": {"thinking_mode": "enabled"}}

# llama.cpp derives its parser from a template. This one spells the two commonest forms, since many templates that ask
# for them, such as SmolLM3's, never write them.
_COMMON_FORMS = """\
{% for one in messages %}<|im_start|>{{ one.role }}
{% if THINKS and one.reasoning_content %}<think>
{{ one.reasoning_content }}
</think>

{% endif %}{{ one.content or '' }}\
{% for call in one.tool_calls or [] %}{{ '\\n' if one.content or not loop.first }}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if tools %}{% for tool in tools %}{{ '' if tool.function.name }}{% endfor %}{% endif %}\
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
_OUR_PROMPT = "{{ guanaco_history }}{% if add_generation_prompt %}{{ guanaco_opening }}{% endif %}"


class Parsers(BaseModel):
    tool_calls: str | None = None
    thinking: str | None = None

    @classmethod
    def of(cls, template: str, tool_calls: str | None = None, thinking: str | None = None) -> "Parsers":
        """Those that were not named are chosen from the model's chat template."""
        tool_calls, thinking = tool_calls or _marked(template, _TOOL_CALLS), thinking or _marked(template, _THINKING)
        return cls(
            tool_calls=None if tool_calls == NONE else tool_calls, thinking=None if thinking == NONE else thinking
        )

    @property
    def opening(self) -> str | None:
        return _OPENINGS.get(self.thinking or NONE)

    @property
    def within_thinking(self) -> Mapping[str, str]:
        return _WITHIN_THINKING.get(self.thinking or NONE, {})

    def may_think_after(self, prompt: str) -> bool:
        """A template switches thinking off by closing it in the prompt. Gemma 4's switches it on, with a token."""
        if self.thinking is None or _CLOSED.search(prompt.rstrip()[-100:]):
            return False
        # After a tool's result, Gemma 4 may write an empty thought even with thinking off.
        return self.thinking != _GEMMA or "<|think|>" in prompt or prompt.endswith("<tool_response|>")

    def template_for_llama_cpp(self, own: str) -> str | None:
        """The engine only learns the forms from it. Each request brings a prompt that is already formatted."""
        if not (self.tool_calls or self.thinking):
            return None
        if self.tool_calls in (None, JSON_IN_TAGS) and (self.thinking is None or self.opening == OPEN_THINKING):
            own = _COMMON_FORMS.replace("THINKS", "true" if self.thinking else "false")
        own = own.removesuffix("\n")  # As Jinja would at a template's end.
        return f"{{% if guanaco_history is defined %}}{_OUR_PROMPT}{{% else %}}{own}{{% endif %}}"


def _marked(template: str, names: Mapping[tuple[str, ...], str]) -> str:
    return next((name for marks, name in names.items() if all(mark in template for mark in marks)), NONE)
