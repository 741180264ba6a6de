import json

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.conversations import BUILT_IN, load_conversations, stress_conversations
from guanaco_assets.submission.conversation import Conversation

LINE = '{"bot_name": "Zoë", "chat_history": [{"sender": "You", "message": "one\u2028two"}], "topic": "x"}'


def length(chat):
    return len(chat.memory + chat.prompt + "".join(turn.message for turn in chat.chat_history))


def test_the_built_in_set_has_200_distinct_conversations_that_await_the_bot():
    conversations = load_conversations()
    assert len({chat.chat_history for chat in conversations}) == len(conversations) >= 200
    assert all(chat.chat_history[-1].sender != chat.bot_name for chat in conversations)


@pytest.mark.parametrize("count", [1, 5])
def test_stress_conversations_are_everyday_ones_of_varied_length_up_to_the_longest(count):
    rows = map(json.loads, BUILT_IN.read_text(encoding="utf-8").strip().split("\n"))
    everyday = {Conversation.model_validate(row) for row in rows if row["kind"] == "everyday"}
    chosen = stress_conversations(count)
    assert set(chosen) <= everyday
    assert len(set(map(length, chosen))) == count
    assert length(chosen[-1]) == max(map(length, everyday))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(tmp_path, encoding):
    (file := tmp_path / "chats.jsonl").write_bytes(f"{LINE}\r\n \r\n{LINE}".encode(encoding))
    read = [(chat.bot_name, chat.chat_history[0].message) for chat in load_conversations(file)]
    assert read == [("Zoë", "one\u2028two")] * 2


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (LINE[:-1], "not valid JSON"),
        (f"[{LINE}]", "not a JSON object"),
        ('{"messages": []}', "chat_history: is required"),
        ('{"chat_history": [{"sender": "You"}]}', r"chat_history\.0\.message: is required"),
        (LINE.replace("bot_name", "botName"), r"unknown key 'botName'\. Did you mean bot_name"),
    ],
)
def test_a_fault_names_the_line_and_the_mend(tmp_path, line, fault):
    (file := tmp_path / "chats.jsonl").write_text(f"{LINE}\n\n{line}\n", encoding="utf-8")
    with pytest.raises(RefusedError, match=f"line 3: {fault}.*Write one JSON object on each line"):
        load_conversations(file)


def test_an_empty_file_is_refused(tmp_path):
    (file := tmp_path / "chats.jsonl").write_text("\n")
    with pytest.raises(RefusedError, match="is empty"):
        load_conversations(file)
