"""The cluster's HorizontalPodAutoscalers, by the workload that each scales."""

from joulie.api.autoscalers import AutoscalerInfo


class Autoscalers:
    """Keeps how near each autoscaler is to adding replicas."""

    def __init__(self) -> None:
        self._workloads: dict[str, str] = {}  # by the autoscaler's key
        self._pressures: dict[str, dict[str, float]] = {}  # by workload, and then by that key

    def set(self, key: str, autoscaler: AutoscalerInfo | None) -> None:
        """Take in an autoscaler by its `namespace/name`, or its deletion."""
        if workload := self._workloads.pop(key, None):
            del self._pressures[workload][key]
            if not self._pressures[workload]:
                del self._pressures[workload]
        if autoscaler:
            self._workloads[key] = autoscaler.workload
            self._pressures.setdefault(autoscaler.workload, {})[key] = autoscaler.pressure

    def pressure_on(self, workload: str) -> float:
        """The pressure on a workload, given as `namespace/Kind/name`; 0 without an autoscaler."""
        return max(self._pressures.get(workload, {}).values(), default=0.0)
