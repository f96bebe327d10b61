"""Works out a GPUPool's status: its counts and its `Ready` condition."""

from msgspec import structs

from joulie.api.core import Condition
from joulie.api.gpu_pools import GPUPool, GPUPoolStatus
from joulie.api.times import format_time
from joulie.api.units import Seconds
from joulie.sim.simulator.gpus.assignment import NodeGpus, PoolAssignment
from joulie.sim.simulator.gpus.readings import skipped_workloads
from joulie.sim.simulator.gpus.slices import SliceFeatures, published_cards

_LONGEST_MESSAGE = 1000


def pool_status(
    pool: GPUPool,
    assignment: PoolAssignment,
    features: SliceFeatures | None,
    failure: str,
    now: Seconds,
) -> GPUPoolStatus:
    """Return the status that a pool should have.

    `features` is `None` where slices cannot be written. `failure` is that of any write.
    """
    name = pool.metadata.name
    if problem := assignment.invalid.get(name):
        return _with_ready_condition(pool.status, pool, problem.reason, str(problem), now)
    nodes = [each for each in assignment.node_gpus.values() if each.pool == name]
    devices = sum(
        len(published_cards(each, features)) * len(each.layout.parts) for each in nodes if features
    )
    profiles = {part.profile for each in nodes[:1] for part in each.layout.parts if part.profile}
    counts = GPUPoolStatus(
        nodes_matched=len(nodes),
        devices_published=devices,
        gpus_occupied=sum(each.unavailable - each.fault.gpus for each in nodes),
        gpus_faulted=sum(each.fault.gpus for each in nodes),
        mig_profiles_published=len(profiles),
    )
    if failure:
        return _with_ready_condition(counts, pool, "PublishFailed", failure, now)
    with_dra = [each for each in nodes if each.layout.spec.advertise.dra]
    if features and features.counters == "dropped" and any(each.layout.mig for each in with_dra):
        message = (
            "the API server drops shared counters, so MIG instances would overlap; "
            "turn on the feature gate DRAPartitionableDevices"
        )
        return _with_ready_condition(counts, pool, "FeatureGateOff", message, now)
    notes = _notes(pool, with_dra, assignment.contested.get(name, []), features)
    return _with_ready_condition(counts, pool, "Reconciled", "; ".join(notes), now)


def _notes(
    pool: GPUPool, with_dra: list[NodeGpus], contested: list[str], features: SliceFeatures | None
) -> list[str]:
    notes = skipped_workloads(pool)
    if contested:
        notes.append(
            f"another pool has {len(contested)} of the matching nodes, such as {contested[0]}"
        )
    if features and not features.taints and any(each.unavailable for each in with_dra):
        notes.append(
            "occupied and faulted cards are left out of the slices and evict no pod, "
            "because the feature gate DRADeviceTaints is off"
        )
    return notes


def _with_ready_condition(
    status: GPUPoolStatus, pool: GPUPool, reason: str, message: str, now: Seconds
) -> GPUPoolStatus:
    generation = pool.metadata.generation
    ready = Condition(
        "Ready",
        "True" if reason == "Reconciled" else "False",
        reason,
        message[:_LONGEST_MESSAGE],
        format_time(now),
        generation,
    )
    others = []
    for earlier in pool.status.conditions:
        if earlier.type != "Ready":
            others.append(earlier)
        elif earlier.status == ready.status:
            ready = structs.replace(ready, last_transition_time=earlier.last_transition_time)
    return structs.replace(status, observed_generation=generation, conditions=(ready, *others))
