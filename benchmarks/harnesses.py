"""Real lm-eval and Inspect score a model-written task against an endpoint. lm-eval also scores it on transformers.

Run: python -m benchmarks.harnesses
"""

import json
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.subjects import PEERS, QUIET_PEERS, SMALL, THREADS, cached
from guanaco_assets_tests.predictor.endpoints import running, submitted_plan

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Egypt": "Cairo",
    "Peru": "Lima",
    "Kenya": "Nairobi",
    "Iceland": "Reykjavík",
    "Canada": "Ottawa",
    "Colombia": "Bogotá",
    "Norway": "Oslo",
    "Vietnam": "Hanoi",
}
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import includes

@task
def capitals():
    return Task(dataset=json_dataset("capitals.jsonl"), scorer=includes())
"""


def write_task(work: Path) -> None:
    cities = list(CAPITALS.values())
    rows = [
        {
            "input": f"What is the capital of {country}?",
            "target": city,
            "options": [cities[place - n] for n in range(4)],
        }
        for place, (country, city) in enumerate(CAPITALS.items())
    ]
    (work / "capitals.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "test_split": "train",
        "output_type": "multiple_choice",
        "dataset_kwargs": {"data_files": str(work / "capitals.jsonl")},
        "doc_to_text": "Question: {{input}}\nAnswer:",
        "doc_to_choice": "options",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (work / "capitals.yaml").write_text(json.dumps(task))
    (work / "capitals.py").write_text(INSPECT_TASK)


def run(work: Path, environment: str, program: str, *arguments: object, **variables: str) -> str:
    command, started = [PEERS.parents[1] / environment / "bin" / program, *map(str, arguments)], time.perf_counter()
    env = {**QUIET_PEERS, "HF_DATASETS_CACHE": str(work / "datasets"), **variables}
    done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    print(f"{program} {arguments[1]}: {time.perf_counter() - started:.0f} s")
    return done.stdout


def likelihoods(work: Path, kind: str, arguments: str) -> list[float]:
    out = Path(mkdtemp(dir=work))
    options = ["--tasks", "capitals", "--include_path", work, "--log_samples", "--output_path", out]
    run(work, "lm-eval", "lm_eval", "--model", kind, "--model_args", arguments, "--device", "cpu", *options)
    [samples] = out.rglob("samples_*.jsonl")
    rows = sorted(map(json.loads, samples.read_text().splitlines()), key=lambda row: row["doc_id"])
    return [float(value) for row in rows for value, _ in row["filtered_resps"]]


def main(work: Path) -> None:
    model = cached(SMALL)
    write_task(work)
    plan = submitted_plan(model, work, profile="f16")
    plan.predictor.threads = THREADS
    with running(plan, work) as endpoint:
        ours = likelihoods(
            work, "local-completions", f"base_url={endpoint.url}/v1/completions,model=any,tokenizer={model}"
        )
        server = {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": f"{endpoint.url}/v1"}
        options = ["--model", "openai/any", "-M", "responses_api=false", "--temperature", 0, "--log-format", "json"]
        run(work, "inspect", "inspect", "eval", "capitals.py", *options, "--log-dir", "logs", **server)
    [log] = [json.loads(file.read_text()) for file in (work / "logs").glob("*capitals*.json")]
    print(f"Inspect: {log['status']}, accuracy {log['results']['scores'][0]['metrics']['accuracy']['value']:.2f}")
    exact, half = (likelihoods(work, "hf", f"pretrained={model},dtype={kind}") for kind in ("float32", "float16"))
    for name, found in (("The endpoint", ours), ("transformers in float16", half)):
        gaps = sorted(abs(one - other) for one, other in zip(found, exact, strict=True))
        print(
            f"{name}, against float32: {len(gaps)} likelihoods differ by {sum(gaps) / len(gaps):.4f} on average and "
            f"{gaps[-1]:.4f} at most; {sum(gap > 0.02 for gap in gaps)} by over 0.02"
        )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
