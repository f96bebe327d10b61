"""What is still out of place after a fault, and after the release."""

from joulie.api import labels
from tests.faults import fleet, truth
from tests.faults.people import marks_of
from tests.faults.pods import nodes_with_room


def out_of_place(moment, checker):
    """The workload never rests, so each of these need only be put right once."""
    objects = moment.objects
    for name, pod in objects.pods.items():
        if pod["status"]["phase"] == "Pending" and nodes_with_room(pod, objects):
            yield f"{name} does not run"
    for name in objects.twins.keys() - objects.nodes.keys():
        yield f"{name} has a twin and no Node"
    if all(truth.has_taint(node, labels.STANDBY_TAINT) for node in objects.nodes.values()):
        yield "every node is on standby"
    for name, machine in moment.machines.items():
        if name not in objects.nodes or name not in objects.twins:
            yield f"{name} has no twin"
        else:
            yield from (f"{name} {what}" for what in _of_node(machine, objects, checker))


def _of_node(machine, objects, checker):
    node, twin = objects.nodes[machine.name], objects.twins[machine.name]
    ceiling = objects.ceilings.get(machine.name, {})
    if labels.POWER_PROFILE not in node["metadata"]["labels"]:
        yield "has no profile"
    for key in (fleet.GUARD_TAINT, labels.BUDGET_TAINT, labels.CONSOLIDATION_TAINT):
        if truth.has_taint(node, key):
            yield f"has the taint {key}"
    if machine.power_state != ("Off" if truth.has_taint(node, labels.SLEEP_TAINT) else "On"):
        yield "is neither asleep nor in service"
    if machine.power_state == "Off":
        return
    if "cpuWattsPerSocket" not in ceiling or truth.above_ceiling(machine, ceiling):
        yield "is not under a ceiling"
    cpu, gpu = (twin["spec"].get(side, {}) for side in ("cpu", "gpu"))
    locked = truth.plans_clock_lock(twin)
    if locked and not (truth.has_clock_lock(machine) or machine.name in checker.may_lack_lock):
        yield "lacks the planned clock lock"
    capped = "packagePowerCapWatts" in cpu or gpu.get("powerCap", {}).get("capPctOfMax", 100) < 100
    capped |= cpu.get("packagePowerCapPctOfMax", 100) < 100
    capped |= "capWattsPerGpu" in gpu.get("powerCap", {}) or bool(gpu.get("standardPods"))
    if not (locked or capped) and truth.held_back(machine, checker.as_found[machine.name], ceiling):
        yield "has a limit that nobody planned"
    if "measuredNodePowerW" not in twin.get("status", {}).get("powerMeasurement", {}):
        yield "is not measured"


def not_as_found(people, settings_found):
    objects = truth.read_objects(people)
    yield from left_in_cluster(objects, people.found)
    for machine in people.lab.snapshot().nodes:
        name = machine.name
        if machine.power_state != "On":
            yield f"{name} is {machine.power_state}"
        now, before = truth.read_settings(people.lab.tree(name)), settings_found[name]
        if changed := sorted(path for path in before if now[path] != before[path]):
            first = f"{changed[0]} is {now[changed[0]]}, not {before[changed[0]]}"
            yield f"{name} has {len(changed)} changed files: {first}"


def left_in_cluster(objects, nodes_found):
    for name in objects.owed_jobs:
        if (job := objects.jobs.get(name)) is None:
            yield f"{name} is gone"
        elif job["spec"]["suspend"] or labels.SUSPENDED_FOR in job["metadata"]["annotations"]:
            yield f"{name} is still held or suspended"
    for name, found in nodes_found.items():
        node = objects.nodes[name]
        marks = {mark for mark in marks_of(node) if "example.com/mark-" not in mark}
        if differing := marks ^ marks_of(found):
            yield f"{name} differs by {sorted(differing)}"
        if (notes := node["metadata"]["annotations"]) != found["metadata"]["annotations"]:
            yield f"{name} has the annotations {notes}"
