"""Run by the client's own Python: URL KEY STEP [ID]. Prints what the step found as JSON, on the last line."""

import builtins
import json
import sys

import chai_guanaco as chai
from chai_guanaco import chat, feedback, formatters, submit, utils


def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise RuntimeError(f"The client tried to reach {arguments[0]}.")


def type_in(*lines):
    remaining = iter(lines)
    builtins.input = lambda _: next(remaining)


def deploy_and_chat():
    type_in(key)
    chai.developer_login()
    type_in("accept")
    params = {"temperature": 0.2, "top_p": 0.99, "top_k": 40, "stopping_words": ["\n"], "presence_penalty": 0.0}
    submission_id = chai.ModelSubmitter(verbose=True).submit(
        {
            "model_repo": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "model_name": "smol",
            "generation_params": {**params, "max_input_tokens": 96, "max_output_tokens": 12, "best_of": 1},
            "formatter": formatters.ChatMLFormatter(),
        }
    )
    statuses = chai.get_my_submissions()
    type_in("Who are you?", "exit")
    chai.SubmissionChatbot(submission_id).chat("story_teller", show_model_input=True)
    return statuses


def read_and_retire(submission_id):
    rows = chai.get_feedback(submission_id).df.to_dict("records")
    board = chai.get_leaderboard(max_workers=1)[["submission_id", "model_name", "status", "thumbs_up_ratio"]]
    receipts = [chai.deactivate_model(submission_id), submit.teardown_model(submission_id)]
    return {"feedback": rows, "leaderboard": board.to_dict("records"), "receipts": receipts}


if __name__ == "__main__":
    url, key, step, *arguments = sys.argv[1:]
    sys.addaudithook(only_loopback)
    utils.BASE_URL = chat.BASE_URL = feedback.BASE_URL = url
    print("\n" + json.dumps(globals()[step](*arguments)))
