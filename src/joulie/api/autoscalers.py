"""HorizontalPodAutoscalers, cut down to how near each is to adding replicas."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import field

from joulie.api.core import Model, Object
from joulie.api.quantities import parse_quantity

# An autoscaler adds replicas once a metric is this many times its target, unless it is told
# another tolerance.
SCALES_UP_AT = 1.1


class AutoscalerInfo(NamedTuple):
    """What the control core keeps of a HorizontalPodAutoscaler."""

    workload: str  # `namespace/Kind/name`
    pressure: float  # at 1 it adds replicas; 0 if it cannot add any


class _Amount(Model, frozen=True):
    """A metric's target or its present value."""

    value: str | float | None = None
    average_value: str | float | None = None
    average_utilization: float | None = None


class _Source(Model, frozen=True):
    """A metric of any type, in the spec with `target` and in the status with `current`."""

    target: _Amount = field(default_factory=_Amount)
    current: _Amount = field(default_factory=_Amount)


class _Metric(Model, frozen=True):
    """An entry of `metrics` or `currentMetrics`, which has one of these fields."""

    resource: _Source | None = None
    container_resource: _Source | None = None
    pods: _Source | None = None
    object: _Source | None = None
    external: _Source | None = None

    @property
    def source(self) -> _Source:
        """The field that it has."""
        own = self.resource or self.container_resource or self.pods or self.object or self.external
        return own or _Source()


class _Target(Model, frozen=True):
    """The workload that is scaled."""

    kind: str = ""
    name: str = ""


class _ScalingRules(Model, frozen=True):
    """How it scales in one direction."""

    tolerance: str | float | None = None


class _Behavior(Model, frozen=True):
    """How it scales."""

    scale_up: _ScalingRules = field(default_factory=_ScalingRules)


class _AutoscalerSpec(Model, frozen=True):
    """What it scales, and by which metrics."""

    scale_target_ref: _Target = field(default_factory=_Target)
    max_replicas: int = 0
    metrics: tuple[_Metric, ...] | None = None
    behavior: _Behavior = field(default_factory=_Behavior)


class _AutoscalerStatus(Model, frozen=True):
    """What it has last measured, in the order of the spec's metrics."""

    current_replicas: int = 0
    current_metrics: tuple[_Metric, ...] | None = None


class AutoscalerState(Object, frozen=True):
    """A HorizontalPodAutoscaler of `autoscaling/v2`, such as KEDA makes too."""

    spec: _AutoscalerSpec = field(default_factory=_AutoscalerSpec)
    status: _AutoscalerStatus = field(default_factory=_AutoscalerStatus)

    def reduced(self) -> AutoscalerInfo:
        """What the control core keeps of it. Raises `ValueError` on a malformed quantity."""
        spec, target = self.spec, self.spec.scale_target_ref
        tolerance = spec.behavior.scale_up.tolerance
        scales_up_at = SCALES_UP_AT if tolerance is None else 1 + parse_quantity(tolerance)
        can_grow = self.status.current_replicas < spec.max_replicas
        pressure = max([0.0, *self._ratios()]) / scales_up_at if can_grow else 0.0
        return AutoscalerInfo(f"{self.metadata.namespace}/{target.kind}/{target.name}", pressure)

    def _ratios(self) -> Iterator[float]:
        pairs = zip(self.spec.metrics or (), self.status.current_metrics or (), strict=False)
        for wanted, found in ((a.source, b.source) for a, b in pairs):
            for name in _Amount.__struct_fields__:
                target, current = getattr(wanted.target, name), getattr(found.current, name)
                if target is not None and current is not None and parse_quantity(target) > 0:
                    yield parse_quantity(current) / parse_quantity(target)
