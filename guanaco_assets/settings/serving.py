"""Where workers run, and on what hardware."""

import json
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from guanaco_assets.settings.engines import EngineName
from guanaco_assets.validation import AbsolutePath, Price

CPU_PROFILE = "cpu"
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]


class Backend(NamedTuple):
    """What a serving backend can do. Callers ask this, and not which backend it is."""

    sees_local_files: bool  # Its workers can read this machine's folders, and use its disk and its programs.
    has_profiles: bool  # Each worker has a hardware profile's share to itself. Otherwise all share this machine.
    runs_jobs: bool  # A conversion outlasts the run that started it, and reports through a pipe.
    evicts: bool  # It may take a worker away through no fault of the model's.
    answers_at_once: bool  # To ask whether a worker is running costs nothing.


_CLUSTER = Backend(sees_local_files=False, has_profiles=True, runs_jobs=True, evicts=True, answers_at_once=False)
_BACKENDS = {
    "local": Backend(sees_local_files=True, has_profiles=False, runs_jobs=False, evicts=False, answers_at_once=True),
    "kubernetes": _CLUSTER,
    "kserve": _CLUSTER,
}


class HardwareProfile(BaseModel):
    """What a Pod asks of a cluster."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    cpus: PositiveFloat = 2
    gpus: int = Field(0, ge=0)
    gpu_resource: str = "nvidia.com/gpu"
    gpu_label: str = "nvidia.com/gpu.product"
    gpu_type: str | None = None
    gpu_memory_gib: Annotated[float, Field(gt=0, le=1024)] | None = None  # of each GPU
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    image: str | None = None
    vllm_image: str = Field("vllm/vllm-openai:v0.32.0", min_length=1)
    llama_cpp_image: str | None = None
    patch: dict[str, Any] = {}
    price_per_hour: Price | None = None  # of one Pod, with all its GPUs

    def engine_image(self, engine: EngineName) -> str | None:
        """None if the engine runs in the predictor's container."""
        return self.vllm_image if engine == "vllm" else self.llama_cpp_image

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and (unknown := sorted(given.keys() - cls.model_fields.keys())):
            raise ValueError(f"has no key {unknown[0]}; the keys are {', '.join(cls.model_fields)}")
        return given

    @model_validator(mode="after")
    def _consistent(self) -> "HardwareProfile":
        if self.gpu_type and not self.gpus:
            raise ValueError("names a gpu_type and asks for no GPU; add gpus = 1")
        if not all(key in ("metadata", "spec") and isinstance(part, dict) for key, part in self.patch.items()):
            raise ValueError("has a patch that is no Pod template; put its fields under spec or metadata")
        for key in ("containers", "initContainers", "volumes"):
            items = self.patch.get("spec", {}).get(key, [])
            if not (isinstance(items, list) and all(isinstance(one, dict) and "name" in one for one in items)):
                raise ValueError(f"has a patch whose {key} are no list of tables, each with a name")
        return self


class ServingSettings(BaseModel):
    serving: Literal["local", "kubernetes", "kserve"] = Field(
        "local", description="Where endpoints and quantize jobs run: `local`, `kubernetes` or `kserve`."
    )
    hardware_profiles: dict[str, HardwareProfile] = Field(
        {}, description="A cluster's kinds of hardware, by name: tables in the file, or JSON in the variable."
    )
    hardware: str = Field(
        "local",
        min_length=1,
        max_length=64,
        description="The name under which measurements are filed. On a cluster, the profile of live endpoints: "
        f"`{CPU_PROFILE}` if unset.",
    )
    price_per_hour: Price | None = Field(
        None,
        description="What an hour of `hardware` costs, in your currency: this machine, or one Pod with all its GPUs. "
        "A profile's own `price_per_hour` wins. Unset: no costs are shown.",
    )
    quantize_hardware: str = Field(CPU_PROFILE, description="The hardware profile of quantize Jobs.")
    judge_hardware: str | None = Field(
        None, description="The hardware profile of the judges that Guanaco serves. Unset: that of live endpoints."
    )
    removal_seconds: PositiveFloat = Field(60, description="How long one try at a teardown waits for a worker to go.")

    image: str | None = Field(None, description="The image of workers on a cluster, built from the Dockerfile.")
    namespace: str = Field(
        "guanaco", max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", description="Where workers' Pods run."
    )
    kubeconfig: AbsolutePath | None = Field(
        None, description="Unset: the Pod's own credentials, or outside a cluster those that kubectl would use."
    )
    kube_context: str | None = Field(None, description="A context of the kubeconfig. Unset: its current one.")
    worker_service_account: ObjectName | None = Field(
        None, description="The ServiceAccount of workers, for a cloud role or pull secrets. Unset: the default one."
    )
    worker_secret: ObjectName | None = Field(
        None, description="A Secret of `AWS_*` variables, for the containers that reach S3."
    )
    job_deadline_seconds: PositiveInt = Field(
        21600, description="How long a quantize Job may last, with its wait for a node."
    )
    job_ttl_seconds: int = Field(3600, ge=60, description="When the cluster deletes a finished Job that is left over.")
    adopt_seconds: float = Field(
        300, ge=0, description="How long the quantize Job of a killed run works on, for the next try to adopt."
    )

    @model_validator(mode="before")
    @classmethod
    def _a_cluster_is_not_local(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"hardware": CPU_PROFILE, **given} if given.get("serving") in ("kubernetes", "kserve") else given

    @field_validator("hardware_profiles", mode="before")
    @classmethod
    def _read_json(cls, profiles: Any) -> Any:
        try:
            return json.loads(profiles) if isinstance(profiles, str) else profiles
        except (ValueError, RecursionError):
            raise ValueError('should be JSON, such as {"h100": {"gpus": 1}}') from None

    @field_validator("hardware", "quantize_hardware", "judge_hardware")
    @classmethod
    def _names_a_profile(cls, name: str | None, field: ValidationInfo) -> str | None:
        if name is not None and field.data.get("serving", "local") != "local" and "hardware_profiles" in field.data:
            known = sorted({CPU_PROFILE, *field.data["hardware_profiles"]})
            if name not in known:
                raise ValueError(f"names no hardware profile; use {' or '.join(known)}, or add it to hardware_profiles")
        return name

    @property
    def backend(self) -> Backend:
        return _BACKENDS[self.serving]

    def profile_of(self, hardware: str) -> HardwareProfile | None:
        """None where a worker takes what it finds on this machine."""
        return self.profiles[hardware] if self.backend.has_profiles else None

    @property
    def profiles(self) -> dict[str, HardwareProfile]:
        return {CPU_PROFILE: HardwareProfile(), **self.hardware_profiles}

    @property
    def hardware_of_judges(self) -> str:
        return (self.backend.has_profiles and self.judge_hardware) or self.hardware

    def price_of(self, hardware: str) -> float | None:
        """An hour of all that one worker holds on the hardware of this name. None if it has no price."""
        profile = self.hardware_profiles.get(hardware)
        if profile and profile.price_per_hour is not None:
            return profile.price_per_hour
        return self.price_per_hour if hardware == self.hardware else None
