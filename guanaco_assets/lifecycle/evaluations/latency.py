"""The latency table of a model, measured on an endpoint of its own if there is room for one."""

from pydantic import TypeAdapter

from guanaco_assets.errors import NoRoomError
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome, save_progress, saved_progress
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies, stored_answers
from guanaco_assets.lifecycle.evaluations.shared_endpoint import release_endpoint, require_startable
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.endpoints import conditions_of, live_endpoint, start_endpoint
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.lifecycle.stages.workers import hardware_of
from guanaco_assets.measurement.latency.level import Visit
from guanaco_assets.measurement.latency.table import measure_latency
from guanaco_assets.measurement.latency.workload import workload_of_sample
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.leases import Lease, Purpose
from guanaco_assets.submission.formatter import AUTO
from guanaco_assets.submission.results import Workload
from guanaco_assets.submission.setup import TARGET, Setup

_VISITS = TypeAdapter(list[Visit])


def _endpoint_to_load(step: Step, task: Lease) -> EndpointInfo:
    """A model that fills the machine is measured on its live endpoint, unless an app relies on that."""
    try:
        return start_endpoint(step, task)
    except NoRoomError as no_room:
        if not (live := live_endpoint(step.attempt, step.submission.id)):
            raise
        with step.read() as registry:
            aliases = registry.aliases.by_member().get(step.submission.id)
        if aliases:
            raise NoRoomError(
                f"Its live endpoint answers for {', '.join(aliases)}, so it is not put under load, and a second "
                f"copy does not fit. {no_room}"
            ) from None
        step.log("A second copy does not fit, so its live endpoint is measured. Chats are slow meanwhile.", "WARNING")
        return live


def _workload(step: Step) -> tuple[Workload, Setup]:
    """A model in its own template is measured on its own traffic, and a role-play formatter at its full lengths."""
    spec, vocab_size = step.submission.spec, step.submission.facts["vocab_size"]
    params = spec.generation_params
    if spec.formatter == AUTO:
        conversations, sample = ensure_replies(step)
        release_endpoint(step.holder)
        counts = [one.reply.tokens for one in stored_answers(step, conversations) if one.reply and one.reply.tokens]
        # Replies that an earlier release stored have no counts.
        if lengths := [(one.prompt, round(one.completion / params.best_of)) for one in counts]:
            return workload_of_sample(lengths, params.best_of, vocab_size, step.settings.target), sample.setup
    at_full_length = Workload(
        input_tokens=params.max_input_tokens,
        output_tokens=params.max_output_tokens,
        best_of=params.best_of,
        vocab_size=vocab_size,
    )
    return at_full_length, {}


def _profile(step: Step) -> Outcome:
    require_startable(step)
    workload, setup = _workload(step)
    with temporary_place(step, Purpose.PROFILE, own_hardware=True) as task:
        endpoint = _endpoint_to_load(step, task)
        # A live endpoint has the name that the machine had when it started.
        conditions = {**conditions_of(step, endpoint), "name": hardware_of(task)}
        setup = {**setup, TARGET: step.settings.latency_target}
        same_try = {**conditions, **setup, "workload": workload.model_dump(mode="json")}

        def save(visits: list[Visit]) -> None:
            save_progress(step, same_try, _VISITS.dump_python(visits, mode="json"))

        step.begin("profiling")
        finished = _VISITS.validate_python(saved_progress(step, same_try) or [])
        profile = measure_latency(endpoint.url, workload, step.settings, step.report, finished=finished, save=save)
    return Outcome(profile.model_dump(mode="json"), conditions, setup)


LATENCY = Evaluation(
    Purpose.PROFILE,
    "Latency and throughput by batch size, measured on a temporary endpoint.",
    _profile,
    job="profile",
    endpoint="own",
)
