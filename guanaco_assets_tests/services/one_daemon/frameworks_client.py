"""Run by the Python of LangChain and LiteLLM: URL KEY MODEL. Prints each one's replies as JSON, on the last line."""

import json
import os
import sys

QUESTION = "What is the capital of France?"
OFFLINE = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LITELLM_MODE": "PRODUCTION",  # It then reads no .env file.
    # Each of these lists would be downloaded.
    **{
        f"LITELLM_LOCAL_{name}": "True"
        for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    },
}
looked_up = []


def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        looked_up.append(str(arguments[0]))
        raise RuntimeError(f"The client tried to reach {arguments[0]}.")


def with_langchain():
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(base_url=url, api_key=key, model=model, temperature=0, n=1, max_retries=0, stream_usage=True)
    chunks = list(chat.stream(QUESTION))
    called = AIMessage("", tool_calls=[{"id": "1", "name": "atlas", "args": {}}])
    return {
        "whole": chat.invoke(QUESTION).content,
        "streamed": [chunk.content for chunk in chunks],
        "tokens": sum(chunks[1:], chunks[0]).usage_metadata["output_tokens"],
        "after_a_tool": chat.invoke([HumanMessage(QUESTION), called, ToolMessage("Paris", tool_call_id="1")]).content,
    }


def with_litellm():
    import litellm

    def ask(*later, **options):
        messages = [{"role": "user", "content": QUESTION}, *later]
        fields = {"temperature": 0, "n": 1, "top_k": 0, "seed": -1, "max_retries": 0}
        return litellm.completion(f"openai/{model}", messages, api_base=url, api_key=key, **fields, **options)

    chunks = list(ask(stream=True, stream_options={"include_usage": True}))
    call = {"id": "1", "type": "function", "function": {"name": "atlas", "arguments": "{}"}}
    called = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {
        "whole": ask().choices[0].message.content,
        "streamed": [choice.delta.content or "" for chunk in chunks for choice in chunk.choices],
        "tokens": chunks[-1].usage.completion_tokens,
        "after_a_tool": ask(called, {"role": "tool", "tool_call_id": "1", "content": "Paris"})
        .choices[0]
        .message.content,
    }


if __name__ == "__main__":
    url, key, model = sys.argv[1:]
    os.environ.update(OFFLINE)
    sys.addaudithook(only_loopback)
    print("\n" + json.dumps({"replies": [with_langchain(), with_litellm()], "looked_up": looked_up}))
