"""The GPUs that an engine would use: this machine's, or those of a cluster's hardware profile."""

import os
import re
import subprocess
from typing import NamedTuple

from guanaco_assets.settings.serving import HardwareProfile

_GIB, _MIB = 2**30, 2**20
# GiB, for the types whose names do not state it.
_MEMORY = {"T4": 14.5, "L4": 22, "A10": 22, "A10G": 22, "A40": 44.3, "L40": 44.3, "L40S": 44.3, "H200": 139}
# NVIDIA's of compute capability 8.9 and later. A cluster's profile gives only a name.
_COMPUTES_FP8 = re.compile(r"\b(G?[HB][1-9]00?|L4|L40S?|L20|ADA|BLACKWELL|RTX.[45]0[5-9]0)\b", re.IGNORECASE)
_GIB_PER_STATED_GB = 0.98  # The driver keeps the rest.


class Gpu(NamedTuple):
    """Its memory is 0 where that is not known."""

    name: str
    total_bytes: int = 0
    free_bytes: int = 0
    driver: str = ""

    @property
    def computes_fp8(self) -> bool:
        """False if that is not known."""
        return bool(_COMPUTES_FP8.search(self.name))

    def __str__(self) -> str:
        memory = f", {self.free_bytes / 1e9:.1f} of {self.total_bytes / 1e9:.1f} GB free" if self.total_bytes else ""
        return f"{self.name}{memory}, driver {self.driver}"


def visible_gpus() -> list[Gpu]:
    """What nvidia-smi lists, narrowed by CUDA_VISIBLE_DEVICES."""
    fields = "index,uuid,name,memory.total,memory.free,driver_version"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    gpus = [line.split(", ") for line in listing.splitlines() if line.count(", ") >= 2]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        chosen = [one.strip() for one in visible.split(",")]
        ids = tuple(one for one in chosen if one.startswith("GPU-"))
        gpus = [gpu for gpu in gpus if gpu[0] in chosen or gpu[1].startswith(ids)]
    return [_listed(*gpu[2:6]) for gpu in gpus]


def _listed(name: str, total: str = "", free: str = "", driver: str = "") -> Gpu:
    # A GPU that shares the host's memory lists "[N/A]".
    known = total.isdecimal() and free.isdecimal()
    return Gpu(name, int(total) * _MIB, int(free) * _MIB, driver) if known else Gpu(name, driver=driver)


def gpus_of(profile: HardwareProfile) -> list[Gpu]:
    """A Pod has them to itself."""
    size = int((profile.gpu_memory_gib or _gib_by_name(profile.gpu_type or "")) * _GIB)
    return [Gpu(profile.gpu_type or profile.gpu_resource, size, size)] * profile.gpus


def _gib_by_name(gpu_type: str) -> float:
    words = re.split(r"[^A-Z0-9]+", gpu_type.upper())
    # The last, since a slice is named after its card: NVIDIA-A100-SXM4-40GB-MIG-3g.20gb.
    if stated := [int(word[:-2]) for word in words if re.fullmatch(r"\d{1,4}GB", word)]:
        return stated[-1] * _GIB_PER_STATED_GB
    return next((_MEMORY[word] for word in words if word in _MEMORY), 0)
