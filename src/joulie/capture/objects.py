"""The fields of Kubernetes objects that a capture reads.

Decoding skips every other field, so an image, a command or an environment is never even held.
"""

from msgspec import field

from joulie.api.core import ContainerStatus, Model, Object, Pod, PodStatus
from joulie.api.pod_details import DetailedSpec, OwnedMeta, OwnerReference


class Owned(Object, frozen=True):
    """A ReplicaSet or a Job, of which only the owner matters."""

    metadata: OwnedMeta = field(default_factory=OwnedMeta)


class _Terminated(Model, frozen=True):
    """The state of a container that has ended."""

    finished_at: str | None = None


class _ContainerState(Model, frozen=True):
    """A container's state, of which only `terminated` is read."""

    terminated: _Terminated | None = None


class _ContainerStatus(ContainerStatus, frozen=True):
    """One entry of `containerStatuses`."""

    restart_count: int = 0
    state: _ContainerState = field(default_factory=_ContainerState)


class _Status(PodStatus, frozen=True):
    """A pod's phase and times."""

    start_time: str | None = None
    container_statuses: tuple[_ContainerStatus, ...] = ()


class WorkloadPod(Pod, frozen=True):
    """A pod with its owner, its times, its volumes and every rule on its placement."""

    metadata: OwnedMeta = field(default_factory=OwnedMeta)
    spec: DetailedSpec = field(default_factory=DetailedSpec)
    status: _Status = field(default_factory=_Status)


class _MetricValue(Model, frozen=True):
    """The target or the present value of a metric, as a percentage of the requests."""

    average_utilization: int | None = None


class _ResourceMetric(Model, frozen=True):
    """A metric of the pods' use of one resource."""

    name: str = ""
    target: _MetricValue = field(default_factory=_MetricValue)
    current: _MetricValue = field(default_factory=_MetricValue)


class _Metric(Model, frozen=True):
    """One of an autoscaler's metrics."""

    resource: _ResourceMetric = field(default_factory=_ResourceMetric)


class _AutoscalerSpec(Model, frozen=True):
    """What an autoscaler scales, between which bounds, and by what."""

    scale_target_ref: OwnerReference = field(default_factory=OwnerReference)
    min_replicas: int = 1
    max_replicas: int = 1
    metrics: tuple[_Metric, ...] = ()


class _AutoscalerStatus(Model, frozen=True):
    """What an autoscaler last measured."""

    current_metrics: tuple[_Metric, ...] | None = None


class HorizontalPodAutoscaler(Object, frozen=True):
    """A HorizontalPodAutoscaler of `autoscaling/v2`."""

    spec: _AutoscalerSpec = field(default_factory=_AutoscalerSpec)
    status: _AutoscalerStatus = field(default_factory=_AutoscalerStatus)
