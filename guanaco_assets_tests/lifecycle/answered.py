"""Hosted models whose replies to some sums are stored and scored, with no host behind them."""

import json

from guanaco_assets.lifecycle.evaluations.correctness import score_answers
from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Answer
from guanaco_assets.registry.evaluations import CORRECTNESS, REPLIES
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.reply import Ending, Reply, Tokens
from guanaco_assets_tests.samples import DEVELOPER, sample_of


def write_sums(folder, count=60, text=""):
    """`text` joins every id, question and category."""
    lines = (
        {
            "id": f"sum-{n}{text}",
            "messages": [{"role": "user", "content": f"{text}What is {n} + {n}?"}],
            "expected": str(2 * n),
            "category": ("even", "odd")[n % 2] + text,
        }
        for n in range(count)
    )
    (file := folder / "sums.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return file


def answer(installation, name, wrong=(), failed=(), says="No idea.", owner=DEVELOPER, **hosted):
    """`wrong` and `failed` hold the numbers of sums. A model of that id is used if there is one."""
    asked, answers = load_conversation_set(installation.settings.conversations_file), []
    for place, entry in enumerate(asked.entries):
        n = int(entry.conversation.chat_history[0].message.split()[-3])
        reply = Reply(says if n in wrong else str(2 * n), Ending.FINISHED, tokens=Tokens(20, 5))
        answers.append(Answer(place, None if n in failed else reply, 0))
    found, cases = score_answers(asked, answers)
    with installation.registry.write() as registry:
        host = Hosted(**{"url": "http://127.0.0.1:9", "model": name, **hosted})
        model = registry.submissions.find(name) or registry.submissions.add_hosted(name, host, owner)
        registry.submissions.publish([model])
        registry.replies.add_conversations(asked.version, {one.id: one.content() for one in asked.entries})
        registry.replies.add(name, asked.version, [StoredReply(n, asked.at(n).id, one, 0) for n, one, _ in answers])
        sample = sample_of(asked.version) | {"conversations": len(answers), "reported_models": [host.model]}
        for kind, result, scores in ((REPLIES, sample, None), (CORRECTNESS, found.model_dump(), cases)):
            setup = current_setup(registry, installation.settings, kind)
            registry.measurements.add(model, kind, "local", {}, result, setup, scores)
    return name
