"""An Inspect task of twelve model-written questions. It runs in Inspect's environment, not in Guanaco's."""

from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import includes


@task
def capitals() -> Task:
    return Task(dataset=json_dataset("capitals.jsonl"), scorer=includes())
