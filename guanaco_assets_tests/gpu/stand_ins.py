"""A machine that seems to have a GPU: its llama-server is the real one for CPUs, and its nvidia-smi a script."""

from guanaco_assets_tests.predictor.engines import LLAMA_SERVER
from guanaco_assets_tests.predictor.test_engine_programs import script


def pretend_gpu(folder, mebibytes=23034, taken=3000):
    """The card has `taken` MiB less free for each engine that lives."""
    folder.mkdir(exist_ok=True)
    script(folder / "llama-server", f'echo $$ >> {folder}/pids; exec {LLAMA_SERVER.program} "$@"')
    script(
        folder / "nvidia-smi",
        f"free={mebibytes}; for pid in $(cat {folder}/pids); do kill -0 $pid && free=$((free - {taken})); done\n"
        f'echo "0, GPU-a1, Pretended, {mebibytes}, $free, 580.65"',
    )
    return folder
