"""Cleans up after killed processes: ends their leases, and removes every worker and file that has no lease.

Nothing is deleted before the registry has been read, so an outage deletes nothing.
"""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from guanaco_assets.errors import GuanacoError, SkippedError, describe
from guanaco_assets.lifecycle.aliases.fallback import fall_back
from guanaco_assets.lifecycle.aliases.moves import settle_moves
from guanaco_assets.lifecycle.competition.publishing import publish_entrants
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import being_worked_on, of_kind, submissions_of
from guanaco_assets.lifecycle.leases.failures import record_failure
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.ownership import renew_claims
from guanaco_assets.lifecycle.leases.removal import adoptable, begin_removal, orphan, orphans, sweep_store
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.leases.teardown import tear_down
from guanaco_assets.lifecycle.reconcile.health import restart_unhealthy
from guanaco_assets.outages import Service
from guanaco_assets.registry.leases import EXPIRED, Kind, Lease
from guanaco_assets.registry.moments import Moment
from guanaco_assets.serving.backend import ClusterUnavailableError
from guanaco_assets.submission.status import Status

_KILL_SETTLES_SECONDS = 0.2
_UNRENEWED = "its worker was lost while the daemon or the registry was away"


def reap(
    installation: Installation, *, trust_expiry: bool, cancelled_runs: Mapping[str, str] | None = None
) -> list[str]:
    """Cleans up once, without waiting for any deletion. Returns what it did, a line each.

    `cancelled_runs` gives the reason for each run whose leases end although they have not expired.
    """
    with installation.registry.read() as registry:
        installation.require_own_site(registry.leases.unreleased())
        store_is_away = any(one.service is Service.STORE for one in registry.waits.recent())
    done = _end_lost_holders(installation, trust_expiry, cancelled_runs or {})
    _end_orphans(installation)
    publish_entrants(installation)
    done += restart_unhealthy(installation)
    done += settle_moves(installation)
    done += fall_back(installation)
    try:
        for line in chain(_remove_ended(installation), _remove_unleased(installation)):
            done.append(line)
    except ClusterUnavailableError as error:
        done.append(f"Leftovers stay until the cluster can be reached: {error}")
    try:
        if not store_is_away:  # A store that does not answer would hold up every pass.
            sweep_store(installation)
            renew_claims(installation)
    except GuanacoError as error:
        done.append(f"The store is tidied once it can be reached: {error}")
    return done


def reap_now(installation: Installation, cancelled_runs: Mapping[str, str] | None = None) -> list[str]:
    """Cleans up for a command. It also carries out the teardowns that are due, since no daemon may be running."""
    with installation.registry.read() as registry:
        doubtful = any(_expired(lease, registry.now) for lease in registry.leases.unreleased())
    if doubtful:
        time.sleep(2 * installation.settings.heartbeat_seconds)  # The machine may have only just woken.
    done = reap(installation, trust_expiry=doubtful, cancelled_runs=cancelled_runs)
    with installation.registry.read() as registry:
        busy = being_worked_on(registry.leases.unreleased())
        due = [one for one in registry.submissions.due_for_teardown(100) if one.id not in busy]
    for submission in due:
        attempt = Attempt(Holder(installation, "reaper"))
        try:
            tear_down(attempt, submission.id, "its grace period ended", submission.generation)
            done.append(f"Tore down {submission.id}.")
        except SkippedError:
            attempt.skip()
        except GuanacoError as error:
            attempt.fail(str(error), final=True)
            done.append(f"Could not tear down {submission.id}: {error}")
        finally:
            attempt.holder.close()
    return done


def _expired(lease: Lease, now: float) -> bool:
    return lease.in_force and lease.expires_at is not None and lease.expires_at < now


def _disrupted_runs(installation: Installation) -> dict[str, str]:
    """By the id of each holder that has expired for that reason."""
    with installation.registry.read() as registry:
        silent = [one for one in of_kind(registry.leases.unreleased(), Kind.HOLDER) if _expired(one, registry.now)]
    return {
        holder.id: f"its run was disrupted. {how.rstrip('.')}"
        for holder in silent
        if holder.run_id and (how := installation.serving.disruption_of_run(holder.run_id))
    }


def _end_lost_holders(installation: Installation, trust_expiry: bool, cancelled_runs: Mapping[str, str]) -> list[str]:
    settings, done = installation.settings, []
    disrupted = _disrupted_runs(installation) if trust_expiry else {}
    with installation.registry.write() as registry:
        for holder in of_kind(registry.leases.unreleased(), Kind.HOLDER):
            cancelled = holder.in_force and holder.run_id in cancelled_runs
            if not (cancelled or (trust_expiry and _expired(holder, registry.now))):
                continue
            held = registry.leases.held_by(holder)
            # If the submission fails below, this ends with the rest of its work.
            spared = [lease for lease in held if adoptable(lease, settings) and not cancelled]
            for job in spared:
                orphan(registry, job, settings)
            # A lease that ran out while the registry was away, or the machine asleep, does not count as a lost try.
            # Nor does that of a run whose Pod the cluster took away.
            in_a_silence = (holder.expires_at or 0) < registry.moments.get(Moment.REAPER_WAITS_UNTIL)
            if blameless := None if cancelled else disrupted.get(holder.id, _UNRENEWED if in_a_silence else None):
                registry.leases.end(of_kind(held, Kind.STEP), blameless)
            ending = [holder, *(lease for lease in held if lease not in spared)]
            registry.leases.end(ending, "cancelled" if cancelled else EXPIRED)
            for step in of_kind(held, Kind.STEP):
                lost = f"its worker was killed or hung (try {step.attempt} of {settings.max_attempts})"
                reason = cancelled_runs.get(holder.run_id or "", blameless or lost)
                final = cancelled or (step.attempt >= settings.max_attempts and not blameless)
                record_failure(registry, settings, step, "reaper", reason, final=final)
                done.append(f"Ended the {step.purpose} lease of {step.submission_id}: {reason}.")
    return done


def _end_orphans(installation: Installation) -> None:
    with installation.registry.read() as registry:
        jobs = orphans(registry.leases.unreleased())
    for job in jobs:
        expired = _expired(job, registry.now)
        if expired or not installation.serving.running(job.id):
            with installation.registry.write() as registry:
                if registry.leases.get(job.id).holder_id is None:
                    registry.leases.end([job], "no run adopted it" if expired else "it ended after its run")


def _remove_ended(installation: Installation) -> Iterator[str]:
    with installation.registry.read() as registry:
        ended = [lease for lease in registry.leases.unreleased() if not lease.in_force]
    for last_look in (False, True):
        if last_look and ended:
            time.sleep(_KILL_SETTLES_SECONDS)
        for lease in list(ended):
            try:
                if not begin_removal(installation, lease):
                    continue
                if lease.hardware and lease.granted_at:
                    yield f"Removed {lease.id}: {lease.end_reason}."
            except ClusterUnavailableError:
                raise  # Asking again for each lease would outlast the tick.
            except (GuanacoError, OSError) as error:
                yield f"Could not remove {lease.id}: {describe(error)}"
            ended.remove(lease)


def _remove_unleased(installation: Installation) -> Iterator[str]:
    # A lease is committed before its worker exists, so whatever is listed first has its lease read after.
    workers = installation.serving.names()
    scratch, downloads = _folders(installation.scratch), _folders(installation.downloads)
    with installation.registry.read() as registry:
        leases = registry.leases.unreleased()
        owners = [registry.submissions.find(folder.name) for folder in downloads]
    leased = {lease.id for lease in leases}
    for name in set(workers) - leased:
        installation.serving.remove(name)
        yield f"Removed {name}: it has no lease."
    wanted = submissions_of(leases) | {one.id for one in owners if one and one.status is Status.PENDING}
    stale = [one for one in scratch if one.name not in leased] + [one for one in downloads if one.name not in wanted]
    for folder in stale:
        shutil.rmtree(folder, ignore_errors=True)


def _folders(parent: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return [path for path in parent.iterdir() if path.is_dir()]
    return []
