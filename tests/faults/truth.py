"""What is really so: the emulated hardware, and the objects that the API server holds."""

import time
from typing import NamedTuple

from joulie.api import labels
from tests.faults.deadlines import path_to
from tests.support.cluster import ACCOUNTS, HARDWARE, NODES, PODS, TWINS

JOBS = "/apis/batch/v1/namespaces/default/jobs"
_EPOCH = time.time() - time.monotonic()
_SETTING_FILES = (
    "sys/class/powercap/*/constraint_?_power_limit_uw",
    "sys/class/powercap/*/enabled",
    "sys/devices/system/cpu/cpufreq/policy*/scaling_m??_freq",
    "sys/devices/system/cpu/cpufreq/policy*/scaling_governor",
    "sys/devices/system/cpu/cpufreq/policy*/energy_performance_preference",
    "sys/devices/system/cpu/intel_pstate/no_turbo",
    "state/nvml/*/power_limit_mw",
    "state/nvml/*/persistence_mode",
    "state/nvml/*/locked_*_clocks",
)


def now():
    """The Unix time, on a clock that never jumps."""
    return _EPOCH + time.monotonic()


class Objects(NamedTuple):
    """What the API server held, each by its name, and what the campaign had asked for by then."""

    asked_at: float
    nodes: dict
    pods: dict
    twins: dict
    ceilings: dict
    jobs: dict
    accounts: dict
    # These three held all the while that the objects were read.
    foreign: dict  # by uid, the marks on a Node
    services: dict  # the fewest Ready replicas that each may have
    owed_jobs: frozenset
    removed: frozenset  # the replicas that the campaign has deleted
    windows: tuple  # of the DemandResponses, from the start to the end of the recovery


class Moment(NamedTuple):
    """All that the checks are shown at one look."""

    now: float
    machines: dict  # the emulator's snapshot by node; empty if there is no new one
    cards: dict  # by pod, the GPUs that it holds
    objects: Objects  # the latest that could be read
    terms: dict
    hindrances: frozenset  # parts that are down, and the like of `reset-<node>`
    controller_ahead: float  # by how many seconds its clock is wrong

    def is_unable_to_cap(self, *nodes):
        """Whether something keeps a lower limit from the hardware of one of these nodes."""
        return bool(self.hindrances & (path_to(*nodes) | {f"journal-{node}" for node in nodes}))


def read_objects(people):
    def listed(path):
        items = people.lab.plane.admin.get(path)["items"]
        return {item["metadata"]["name"]: item for item in items}

    asked_at, marks, services, jobs = now(), people.foreign_marks(), people.services, people.jobs
    nodes, marks_after = listed(NODES), people.foreign_marks()
    ceilings = {name: each["spec"].get("ceiling", {}) for name, each in listed(HARDWARE).items()}
    return Objects(
        asked_at,
        nodes,
        listed(PODS),
        listed(TWINS),
        ceilings,
        listed(JOBS),
        listed(ACCOUNTS),
        foreign={uid: own & marks_after[uid] for uid, own in marks.items()},
        services=dict(services.items() & people.services.items()),
        owed_jobs=jobs & people.jobs,
        removed=people.removed,
        windows=people.windows,
    )


def read_settings(tree):
    paths = (path for pattern in _SETTING_FILES for path in tree.glob(pattern))
    return {str(path.relative_to(tree)): path.read_text().strip() for path in paths}


def socket_limits(machine):
    return [socket.limit.enforced_w for socket in machine.sockets]


def gpu_limits(machine):
    return [gpu.meter.power_w if gpu.lost else gpu.limit.enforced_w for gpu in machine.gpus]


def has_clock_lock(machine):
    return any(gpu.governor.preset != "auto" for gpu in machine.gpus)


def plans_clock_lock(twin):
    return twin["spec"].get("gpu", {}).get("governor", {}).get("preset") == "efficient"


def above_ceiling(machine, ceiling):
    return (
        max(socket_limits(machine)) > ceiling.get("cpuWattsPerSocket", float("inf")) + 1
        or sum(gpu_limits(machine)) > ceiling.get("gpuWatts", float("inf")) + 1
    )


def has_untouched_device(machine, as_found):
    """Whether a limit is still as it was found, so that no journal need hold its original."""
    limits, found = (socket_limits(each) + gpu_limits(each) for each in (machine, as_found))
    return any(watts >= original for watts, original in zip(limits, found, strict=True))


def held_back(machine, as_found, ceiling, spared=()):
    """Whether it is slower than both its administrator and its budgets would have it.

    The `spared` cards may be: only standard pods hold them.
    """
    socket = min(*socket_limits(as_found), ceiling.get("cpuWattsPerSocket", float("inf")))
    cards = [card for card in range(len(machine.gpus)) if card not in spared]
    limits, found = gpu_limits(machine), gpu_limits(as_found)
    has_watts_left = sum(limits) < ceiling.get("gpuWatts", float("inf")) - len(limits)
    return (
        min(socket_limits(machine)) < socket - 1
        or (has_watts_left and any(limits[card] < found[card] - 1 for card in cards))
        or any(machine.gpus[card].governor.preset != "auto" for card in cards)
    )


def is_managed(node, *, even_if_cordoned=False):
    own, is_cordoned = node["metadata"]["labels"], node["spec"].get("unschedulable")
    is_chosen = own.get(labels.MANAGED) == "true" and own.get(labels.RESERVED) != "true"
    return is_chosen and (even_if_cordoned or not is_cordoned)


def has_taint(node, key):
    return any(taint["key"] == key for taint in node["spec"].get("taints", ()))


def is_unfinished(pod):
    return pod["status"]["phase"] in ("Pending", "Running")


def pods_on(node, objects):
    pods = objects.pods.items()
    return {n: pod for n, pod in pods if pod["spec"].get("nodeName") == node and is_unfinished(pod)}


def is_performance(pod):
    return pod["metadata"]["annotations"].get(labels.WORKLOAD_CLASS) == "performance"


def requests_of(pod):
    """The campaign's pods have one container, which asks for whole cores and cards."""
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    return {resource: int(amount) for resource, amount in requests.items()}


def service_of(pod):
    return pod["metadata"].get("labels", {}).get("app")


def has_condition(thing, kind):
    conditions = thing["status"].get("conditions", ())
    return any((each["type"], each["status"]) == (kind, "True") for each in conditions)


def is_ready(pod):
    return has_condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]
