"""Which of an engine's parsers read a model's tool calls and thinking. They go by vLLM's names."""

from pydantic import BaseModel

OPEN_THINKING, CLOSE_THINKING = "<think>", "</think>"
THINK_TAGS, JSON_IN_TAGS, NONE = "qwen3", "hermes", "none"
# By what a template holds. The first that matches counts.
_TOOL_CALLS = {
    "<function=": "qwen3_xml",
    "<arg_key>": "glm45",
    "<tool_call>": JSON_IN_TAGS,
    "[TOOL_CALLS]": "mistral",
    "<|tool_call|>": "granite",
    "ipython": "llama3_json",
}
_THINKING = {OPEN_THINKING: THINK_TAGS, CLOSE_THINKING: THINK_TAGS, "[THINK]": "mistral"}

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
        tool_calls = tool_calls or next((name for mark, name in _TOOL_CALLS.items() if mark in template), NONE)
        thinking = thinking or next((name for mark, name in _THINKING.items() if mark in template), NONE)
        return cls(
            tool_calls=None if tool_calls == NONE else tool_calls, thinking=None if thinking == NONE else thinking
        )

    @property
    def reads_think_tags(self) -> bool:
        return self.thinking in (THINK_TAGS, "deepseek_r1")

    def template_for_llama_cpp(self, own: str) -> str | None:
        """The engine only learns the forms from it. Each request brings a prompt that is already formatted."""
        if not (self.tool_calls or self.thinking):
            return None
        if self.tool_calls in (None, JSON_IN_TAGS) and (self.thinking is None or self.reads_think_tags):
            own = _COMMON_FORMS.replace("THINKS", "true" if self.thinking else "false")
        own = own.removesuffix("\n")  # As Jinja would at a template's end.
        return f"{{% if guanaco_history is defined %}}{_OUR_PROMPT}{{% else %}}{own}{{% endif %}}"
