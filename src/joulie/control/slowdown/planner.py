"""Follows the GPU services and the workloads with a signal, and says what each pod may be given."""

import logging
import math
from collections.abc import Callable, Collection, Container, Mapping

from joulie.api.units import Seconds, Watts
from joulie.api.workload_policies import MOST_WORKLOADS, WorkloadReason, WorkloadStatus
from joulie.control.conditions import AGENT_CURRENT, agent_reporting
from joulie.control.intent import Limit
from joulie.control.nodes import NodeInfo
from joulie.control.pods import PodInfo, is_in_gang, revision_of, scale_target, workload_key
from joulie.control.readings import WorkloadReadings
from joulie.control.settings import PlanSettings
from joulie.control.slowdown.bounds import UNKNOWN_LOAD, ServiceBound, ServiceLoad, cap_within
from joulie.control.slowdown.energy import GpuCard
from joulie.control.slowdown.loop import LoopInputs
from joulie.control.slowdown.workload import (
    MeasuredCeiling,
    MeasuredWorkload,
    SignalSetup,
    without_pods,
    worth_keeping,
)
from joulie.control.state import ClusterState

log = logging.getLogger(__name__)

_LONGEST_WITHOUT_READINGS: Seconds = 180.0
_BLIND_INTERVAL: Seconds = 30.0  # between updates while there are no readings
# A card that is seldom busy leaves its lock unverified. Work above the lock would refute it.
_IN_FORCE = ("applied", "applied-unverified")
_FAILURES = ("error", "blocked", "not-applied", "contended")
_NO_READINGS = WorkloadReadings(-math.inf)
_Reason = WorkloadReason


class SlowdownPlanner:
    """The bounds and the feedback loops of one term of a leader.

    `obstacle` says why a node cannot limit single pods just now, and `sets_clocks` whether it would
    do so by a clock ceiling.
    """

    def __init__(
        self,
        state: ClusterState,
        settings: PlanSettings,
        obstacle: Callable[[NodeInfo, float], WorkloadReason | None],
        sets_clocks: Callable[[NodeInfo, float], bool],
    ) -> None:
        # By the key of each policy with a signal. It is replaced, never changed.
        self.statuses: Mapping[str, tuple[WorkloadStatus, ...]] = {}
        self._state, self._settings, self._obstacle = state, settings, obstacle
        self._sets_clocks = sets_clocks
        self._loads: dict[str, ServiceLoad] = {}  # these two are by `workload_key`
        self._measured: dict[str, MeasuredWorkload] = {}
        self._records: dict[str, dict[str, WorkloadStatus]] = {}  # by policy, then by name
        self._restated: set[str] = set()
        self._readings, self._policies_version, self._updated_at = _NO_READINGS, -1, -math.inf

    @property
    def is_idle(self) -> bool:
        """Whether no reading could change what it says."""
        return not (self._loads or self._measured)

    def bound(self, pod: PodInfo) -> ServiceBound:
        """What the load leaves of the limit of a service's pod."""
        load = self._loads.get(workload_key(pod))
        return load.bound if load else UNKNOWN_LOAD

    def measured_limit(self, pod: PodInfo, limit: float) -> Limit | None:
        """What its signal gives a pod that allows that slowdown; `None` if it has the bound."""
        own = self._measured.get(workload_key(pod)) if pod.policy else None
        ceiling = own.ceiling if own and own.setup.policy == pod.policy else None
        if ceiling is None or ceiling.limit > limit:
            return None
        is_probed = ceiling.reference is not None and pod.key not in ceiling.reference
        if is_probed or ceiling.clock_pct == 100:
            return Limit()
        if ceiling.cap_w is None:
            return Limit(gpu_clock_pct=ceiling.clock_pct)
        return Limit(gpu_cap_w=self._cap_w(pod, ceiling.clock_pct))

    def _cap_w(self, pod: PodInfo, clock_pct: float) -> Watts:
        model = self._state.node(pod.node).traits.model
        return cap_within(model, self._state.catalog.curves, clock_pct)

    def update(self, readings: WorkloadReadings | None, now: float) -> set[str]:
        """Take in the latest readings, and return the nodes whose pods may get other limits."""
        state, nodes = self._state, set[str]()
        if not (readings and abs(now - readings.taken_at) < _LONGEST_WITHOUT_READINGS):
            readings = _NO_READINGS
        version = state.workload_policies.version
        is_recent = readings is not _NO_READINGS or 0 <= now - self._updated_at < _BLIND_INTERVAL
        if readings is self._readings and version == self._policies_version and is_recent:
            return nodes
        if version != self._policies_version:
            self._follow_policies(now)
        self._readings, self._policies_version, self._updated_at = readings, version, now
        workloads = state.pods.gpu_workloads
        for key in self._loads.keys() - workloads.keys():
            del self._loads[key]
        for key in self._measured.keys() - workloads.keys():
            self._end(key, now)
        for key, by_key in workloads.items():
            pods = by_key.values()
            try:
                has_changed = self._follow_load(key, pods, now)
                has_changed |= self._follow_signal(key, pods, now)
            except (ArithmeticError, ValueError):  # the figures are a tenant's
                log.exception("cannot follow %s, which gets the bound", key)
                self._loads.pop(key, None)
                self._end(key, now)
                has_changed = True
            if has_changed:
                nodes.update(pod.node for pod in pods)
        if self._restated:
            self._restate(now)
        return nodes

    def _follow_policies(self, now: float) -> None:
        """A policy that is new to this leader brings what earlier ones have learned."""
        policies = self._state.workload_policies.by_key
        signalled = {key: policy for key, policy in policies.items() if policy.spec.signal}
        self._restated |= signalled.keys() ^ self._records.keys()
        for key in self._records.keys() - signalled.keys():
            del self._records[key]
        for key in signalled.keys() - self._records.keys():
            running, records = self._state.pods.gpu_workloads, self._records.setdefault(key, {})
            for each in signalled[key].status.workloads:
                pods = running.get(f"{key.partition('/')[0]}/{each.name}", {}).values()
                is_running = any(pod.policy == key for pod in pods)
                records[each.name] = each if is_running else without_pods(each, now)

    def _follow_load(self, key: str, pods: Collection[PodInfo], now: float) -> bool:
        """Bring a service's bound up to date, and return whether it has changed."""
        if not any(pod.serves and not pod.demand.performance for pod in pods):
            return self._loads.pop(key, None) is not None
        if (load := self._loads.get(key)) is None:
            load = self._loads[key] = ServiceLoad()
        gpus, before = self._readings.gpus, load.bound
        usages = (gpus[pod.key].busy for pod in pods if pod.ready and pod.key in gpus)
        targets = {scale_target(pod) for pod in pods}
        load.follow(usages, max(map(self._state.autoscalers.pressure_on, targets)), now)
        return load.bound != before

    def _follow_signal(self, key: str, pods: Collection[PodInfo], now: float) -> bool:
        """Take a step of a workload's loop, and return whether its ceiling has changed."""
        own, name = self._measured.get(key), key.partition("/")[2]
        before, setup = own and own.ceiling, self._setup(pods, now)
        if own and own.setup != setup:
            self._end(key, now)
            own = None
        if own is None:
            if setup is None or not self._has_place(records := self._records[setup.policy], name):
                return bool(before)
            window = self._settings.adaptive.signal_window
            own = self._measured[key] = MeasuredWorkload(setup, records.get(name), window, now)
        own.count_time(now)
        limit = min(self._settings.adaptive.max_slowdown, *(p.demand.max_slowdown for p in pods))
        own.follow_revisions({revision_of(pod) for pod in pods}, now)
        samples = self._readings.signals.get(own.setup.policy, {})
        if not (reason := self._refusal(pods, limit)):
            own.loop.observe({p.key: samples[p.key] for p in pods if p.key in samples}, now)
        if reason := reason or self._unmeasurable(own.setup, pods, samples, now):
            own.loop.fall_back(reason, now)
        else:
            own.loop.step(self._inputs(key, own, pods, limit, now))
        own.ceiling = None
        if clock_pct := own.loop.clock_pct:
            is_cap = own.setup.capped and clock_pct < 100
            cap_w = self._cap_w(next(iter(pods)), clock_pct) if is_cap else None
            own.ceiling = MeasuredCeiling(clock_pct, own.loop.reference, limit, cap_w)
        self._report(own, name, len(pods), now)
        return own.ceiling != before

    def _setup(self, pods: Collection[PodInfo], now: float) -> SignalSetup | None:
        state = self._state
        policy = min((pod.policy for pod in pods if pod.policy in self._records), default="")
        if not (policy and (signal := state.workload_policies.by_key[policy].spec.signal)):
            return None
        nodes = [info for info in map(state.node, {pod.node for pod in pods}) if info.hardware]
        capped = not all(self._sets_clocks(info, now) for info in nodes)
        return SignalSetup(policy, signal, capped)

    @staticmethod
    def _has_place(records: Mapping[str, WorkloadStatus], name: str) -> bool:
        running = sum(each.pods > 0 for each in records.values() if each.name != name)
        return running < MOST_WORKLOADS

    def _refusal(self, pods: Collection[PodInfo], limit: float) -> WorkloadReason | None:
        """Why a workload's signal is not even looked at."""
        adaptive, nodes, first = self._settings.adaptive, self._settings.nodes, next(iter(pods))
        if not (adaptive.signals and adaptive.caps):
            return _Reason.SignalsOff
        if not nodes.trusts_with_performance(first.namespace):
            return _Reason.NotTrusted
        if len({(pod.policy, pod.demand.performance, pod.serves) for pod in pods}) > 1:
            return _Reason.MixedPods
        return _Reason.Performance if first.demand.performance or not limit else None

    def _unmeasurable(
        self, setup: SignalSetup, pods: Collection[PodInfo], samples: Container[str], now: float
    ) -> WorkloadReason | None:
        """Why a probe would not show the slowdown of all its pods."""
        if (first := next(iter(pods))).serves and setup.signal.progress:
            return _Reason.ProgressOfService
        for pod in pods:
            info = self._state.node(pod.node)
            if reason := self._obstacle(info, now):
                return reason
            if setup.capped and not info.traits.model.gpu_range:
                return _Reason.NoLimitPerGPU
            if pod.demand.gpus % 1 or info.traits.model.card_share < 1:
                return _Reason.SharedGPU
        # One member speaks for a gang, and replicas are alike. The pods of a job need not be.
        if first.serves or is_in_gang(first):
            return None
        is_partly_silent = 0 < sum(pod.key in samples for pod in pods) < len(pods)
        return _Reason.NoSignal if is_partly_silent else None

    def _inputs(
        self, key: str, own: MeasuredWorkload, pods: Collection[PodInfo], limit: float, now: float
    ) -> LoopInputs:
        state, readings, first = self._state, self._readings, next(iter(pods))
        nodes = state.nodes
        bound = self._loads[key].bound if first.serves else None
        watts = [readings.gpus[pod.key].watts for pod in pods if pod.key in readings.gpus]
        model, capped = nodes[first.node].traits.model, own.setup.capped
        mean_w = sum(watts) / len(watts) if watts else math.nan
        results = {_agent_result(nodes[n], now, capped=capped) for n in {p.node for p in pods}}
        return LoopInputs(
            now=now,
            limit=limit,
            bound_cut=math.log1p(bound.allowed(limit) if bound else limit),
            autoscaler_cut=bound.deepest_cut if bound else math.inf,
            card=GpuCard(model, state.catalog.curves, mean_w, first.serves, capped),
            splits=first.serves and not is_in_gang(first),
            enforced=results.issubset(_IN_FORCE),
            failing=not results.isdisjoint(_FAILURES),
        )

    def _end(self, key: str, now: float) -> None:
        if (own := self._measured.pop(key, None)) is None:
            return
        own.count_time(now)
        if own.setup.policy in self._records:
            self._report(own, key.partition("/")[2], 0, now)

    def _report(self, own: MeasuredWorkload, name: str, pods: int, now: float) -> None:
        if status := own.new_status(name, pods, now):
            self._records[own.setup.policy][name] = status
            self._restated.add(own.setup.policy)

    def _restate(self, now: float) -> None:
        statuses = dict(self.statuses)
        for key in self._restated:
            statuses.pop(key, None)
            if key in self._records:
                statuses[key] = worth_keeping(self._records[key].values(), now)
                self._records[key] = {each.name: each for each in statuses[key]}
        self.statuses, self._restated = statuses, set()


def _agent_result(info: NodeInfo, now: float, *, capped: bool) -> str:
    """What came of the limits of a node's GPUs, by its agent."""
    if agent_reporting(info.traits.facts, info.heard_at, now) is not AGENT_CURRENT:
        return "error"
    status = info.twin and info.twin.status.control_status
    own = status and (status.gpu if capped else status.gpu_governor)
    # An agent that only simulates says `applied` too, but names no backend.
    return own.result if own and own.backend != "none" else ""
