import json

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.replies.conversations import (
    BUILT_IN,
    load_conversation_set,
    load_conversations,
    stress_conversations,
)
from guanaco_assets.submission.conversation import Conversation

LINE = '{"bot_name": "Zoë", "chat_history": [{"sender": "You", "message": "one\u2028two"}], "ID": "x"}'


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
        ('{"text": "Hello"}', "it has no prompt, messages, conversations, instruction or chat_history"),
        ('{"memory": "A pilot.", "prompt": "In a bar."}', "chat_history: is required"),
        ('{"messages": []}', "messages: should have at least 1 item"),
        ('{"messages": [{"role": "robot", "content": "4"}]}', r"messages\.0\.role: should be"),
        ('{"messages": [{"role": "assistant", "content": "4"}]}', "messages holds only the assistant's reply"),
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


def set_of(tmp_path, *lines):
    (file := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return load_conversation_set(file)


def asking(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def test_openais_form_is_read_and_its_last_reply_is_kept_from_the_model(tmp_path):
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "2+2?"), ("assistant", "4")]
    [entry] = set_of(tmp_path, {"messages": [{"role": role, "content": text} for role, text in turns]}).entries
    said = [(turn.sender, turn.message) for turn in entry.conversation.chat_history]
    assert said == [("User", "Hi"), ("Assistant", "Hello"), ("User", "2+2?")]
    assert (entry.conversation.memory, entry.reference) == ("Be brief.", "4")


def test_a_file_that_is_sorted_by_topic_is_asked_in_a_mixed_order(tmp_path):
    first = set_of(tmp_path, *(asking(str(n), id=n) for n in range(100))).entries[:30]
    assert 9 <= sum(int(entry.id) >= 50 for entry in first) <= 21


def test_the_version_and_the_ids_follow_the_content_and_not_its_order(tmp_path):
    both = set_of(tmp_path, asking("a"), asking("b"))
    assert set_of(tmp_path, asking("b", topic="ignored"), asking("a")) == both
    grown = set_of(tmp_path, asking("a"), asking("b"), asking("c"))
    assert grown.version != both.version
    assert {entry.id for entry in both.entries} < {entry.id for entry in grown.entries}


def test_different_conversations_with_one_id_are_told_apart(tmp_path):
    entries = set_of(tmp_path, asking("a", id="x"), asking("b", id="x"), asking("c", id=7)).entries
    assert sorted(entry.id[:2] for entry in entries) == ["7", "x-", "x-"]
    assert len({entry.id for entry in entries}) == 3


def test_the_built_in_sets_version_is_stable():
    """Were it to change, every model's stored replies would have to be made again."""
    assert load_conversation_set().version == "869114afbab1"
