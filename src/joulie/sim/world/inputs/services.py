"""Reads the services that a scenario or a capture states."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from joulie.api.core import Affinity, Model, NodeAffinity, NodeSelector, NodeSelectorTerm
from joulie.api.errors import InputError
from joulie.api.pods import parse_slowdown
from joulie.api.quantities import parse_quantity
from joulie.api.times import parse_duration
from joulie.api.units import GIB, HOUR, Seconds
from joulie.config.files import MIB, read_text
from joulie.config.notes import NoteCollector
from joulie.config.services import (
    MAX_REPLICAS,
    SERVICES_VERSION,
    DisruptionBudget,
    Duration,
    ServiceSpec,
    SignalSpec,
)
from joulie.sim.world.inputs import pods
from joulie.sim.world.inputs.documents import as_text, convert, decode_json
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.services import Service
from joulie.sim.world.signals import idle_latency_s
from joulie.sim.world.validation import Problems, parse_amount

T = TypeVar("T", int, float)

MAX_SERVICES_BYTES = 512 * MIB

_SHORTEST_STEP_S: Seconds = 60.0
_SHORTEST_LATENCY_S: Seconds = 1e-6


class _Header(Model, frozen=True):
    """The first line of a file of services."""

    services_version: int = 0


def read_services(path: Path, tally: NoteCollector) -> tuple[Service, ...]:
    """Read a file of services, which has one JSON object a line."""
    text = read_text(path, MAX_SERVICES_BYTES)
    lines = ((n, line) for n, line in enumerate(text.split("\n"), start=1) if line.strip())
    number, header = next(lines, (1, "{}"))
    if decode_json(header, _Header, f"{path}, line {number}").services_version != SERVICES_VERSION:
        first = f'{{"servicesVersion": {SERVICES_VERSION}}}'
        raise InputError(
            f"{path}, line {number}: a file of services begins with {first}; add that line, or "
            "upgrade Joulie if a later release wrote the file"
        )
    stated = ((f"line {n}", _decode(line, f"{path}, line {n}")) for n, line in lines)
    return services_of(stated, str(path), tally)


def _decode(line: str, where: str) -> ServiceSpec:
    try:
        return decode_json(line, ServiceSpec, where)
    except InputError:  # again, more slowly, for a message that suggests the right key
        return convert(decode_json(line, dict, where), ServiceSpec, where)


def services_of(
    stated: Iterable[tuple[str, ServiceSpec]], source: str, tally: NoteCollector
) -> tuple[Service, ...]:
    """Convert stated services, each given with its place in `source` for errors."""
    problems, services, replicas = Problems(source), [], 0
    names: Counter[str] = Counter()
    cards: Counter[str] = Counter()
    for where, spec in stated:
        service = _service(spec, where, problems)
        problems.raise_if_any()
        most = spec.autoscaler.max_replicas if spec.autoscaler else 0
        replicas += max(most, len(spec.nodes or ()), *service.replicas)
        if replicas > MAX_REPLICAS:
            raise InputError(f"{source}: more than the limit of {MAX_REPLICAS:,} replicas; trim it")
        names[name := service.pod.name] += 1
        if names[name] > 1:
            tally.count("servicesRenamed", "Name already taken, so numbered", name)
            name = f"{name}-{names[name]}"
            service = replace(
                service, pod=replace(service.pod, name=name, owner=service.pod.owner and name)
            )
        if spec.signal and not spec.requests.gpus:
            tally.count("valuesIgnored", "Ignored the signal of a service without GPUs", name)
        if spec.requests.gpus.is_integer():
            services.append(service)
        else:
            services += _sharing_cards(service, spec.requests.gpus, cards, tally)
    return tuple(services)


def _service(spec: ServiceSpec, where: str, problems: Problems) -> Service:
    def seconds(key: str, value: Duration) -> Seconds:
        text = value if isinstance(value, str) else f"{value:f}s"
        return parse_amount(parse_duration, text, f"{where}.{key}", problems, may_be_zero=True)

    start_s, step_s = seconds("start", spec.start), seconds("step", spec.step)
    end_s = math.inf if spec.end is None else seconds("end", spec.end)
    budget, scaler = spec.disruption_budget or DisruptionBudget(), spec.autoscaler
    for key, is_wrong, problem in (
        ("step", step_s < _SHORTEST_STEP_S, "give 1m or more"),
        ("end", end_s <= start_s, "it is not after start; correct one of them"),
        ("nodes", bool(spec.nodes and start_s), "they are for time 0; remove them or start"),
        ("replicas", spec.replicas == (), "give a number, or a list of at least one"),
        (
            "disruptionBudget",
            None not in (budget.min_available, budget.max_unavailable),
            "give minAvailable or maxUnavailable, not both",
        ),
        (
            "autoscaler",
            scaler is not None and scaler.min_replicas > scaler.max_replicas,
            "minReplicas is above maxReplicas; swap them",
        ),
    ):
        if is_wrong:
            problems.add(f"{where}.{key}", problem)
    if spec.signal:
        _check_signal(spec.signal, f"{where}.signal", problems)
    replicas = len(spec.nodes) if spec.nodes and spec.replicas == 1 else spec.replicas
    usage = () if spec.usage is None else spec.usage
    return Service(
        pod=pod_template(spec, where, problems),
        replicas=array("i", _series(replicas)),
        usage=array("d", _series(usage)),
        step_s=step_s,
        start_s=start_s,
        end_s=end_s,
        startup_s=seconds("startup", spec.startup),
        nodes=spec.nodes,
        kind=spec.kind,
        autoscaler=scaler,
        rollouts_s=tuple(sorted(seconds("rollouts", each) for each in spec.rollouts)),
        budget=budget,
        movable=spec.movable and spec.kind not in ("Pod", "DaemonSet"),
    )


def _check_signal(signal: SignalSpec, where: str, problems: Problems) -> None:
    with problems.at(f"{where}.idleLatency"):
        if not _SHORTEST_LATENCY_S <= idle_latency_s(signal) <= HOUR:
            raise ValueError("give a time from 0.001ms to 1h, like 100ms")


def _series(stated: T | tuple[T, ...]) -> tuple[T, ...]:
    return stated if isinstance(stated, tuple) else (stated,)


def pod_template(spec: ServiceSpec, where: str, problems: Problems) -> Job:
    """Return the pod that each of a service's replicas is."""

    def amount(key: str, value: str | float) -> float:
        field = f"{where}.requests.{key}"
        return parse_amount(parse_quantity, value, field, problems, may_be_zero=True)

    name = f"{spec.namespace}/{spec.name}" if spec.namespace else spec.name
    terms = NodeSelector(tuple(map(NodeSelectorTerm, spec.node_affinity)))
    affinity, selector = Affinity(NodeAffinity(terms)), as_text(spec.node_selector)
    performance, max_slowdown = False, math.inf
    with problems.at(f"{where}.class"):
        performance = pods.is_performance_class(spec.workload_class, affinity, selector)
    if spec.max_slowdown is not None:
        with problems.at(f"{where}.maxSlowdown"):
            max_slowdown = parse_slowdown(str(spec.max_slowdown))
    gpus = math.ceil(spec.requests.gpus)
    return Job(
        name=name,
        submit_s=0.0,
        cpu_work_s=0.0,
        gpu_work_s=0.0,
        cores=amount("cpu", spec.requests.cpu),
        memory_gib=amount("memory", spec.requests.memory) / GIB,
        gpus=gpus,
        performance=performance,
        gpu_vendor=spec.gpu_vendor if gpus else "",
        node_terms=pods.node_terms(affinity, selector),
        profile=WorkProfile(cpu_utilization=spec.cpu_utilization if gpus else None),
        max_slowdown=max_slowdown,
        tolerations=spec.tolerations,
        owner="" if spec.kind == "Pod" else name,
        service=True,
        spread=spec.spread,
        one_per_node=spec.one_per_node,
        signal=spec.signal if gpus else None,
    )


def _sharing_cards(
    service: Service, share: float, cards: Counter[str], tally: NoteCollector
) -> Iterator[Service]:
    """Split a service whose replicas share cards, since a simulated card runs one pod.

    On each node, the replica that opens another card holds all of it, and the others hold none.
    `cards` has the shares taken so far on each node, in thousandths.
    """
    pod = service.pod
    if not service.nodes:
        tally.count("gpusRoundedUp", pods.ROUNDED_UP, pod.name)
        yield service
        return
    what = "Its replicas share cards, so they stay as they are and one pod loads each card"
    tally.count("gpusShared", what, pod.name)
    each = 1 / (sum(service.replicas) / len(service.replicas) or 1)
    usage: Sequence[float] = array("d", (use * each for use in service.usage))
    for index, node in enumerate(service.nodes):
        held = -(-cards[node] // 1000)
        cards[node] += int(share * 1000)
        gpus = -(-cards[node] // 1000) - held
        yield Service(
            replace(pod, name=f"{pod.name}-{index}", gpus=gpus),
            usage=usage if gpus else (),
            step_s=service.step_s,
            end_s=service.end_s,
            nodes=(node,),
            movable=False,
        )
