"""Built-in Kubernetes objects, cut down to the fields that Joulie reads.

Decoding skips every other field, so never write one of these back whole: patch instead.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, field

from joulie.api.selectors import Requirement

Time: TypeAlias = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
ResourceList: TypeAlias = dict[str, str | float]


class Model(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True, gc=False):
    """The base of every JSON structure with camelCase keys.

    Instances are frozen, because caches and plans share them.
    """


class ObjectMeta(Model, frozen=True):
    """An object's `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None

    @property
    def key(self) -> str:
        """The object's `namespace/name`, or only its name if it has no namespace."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Object(Model, frozen=True):
    """Any stored object."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)


class Condition(Model, frozen=True):
    """One aspect of the object's state, with the reason for it."""

    type: str
    """The aspect that the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str = ""
    """One word that names the cause."""
    message: str = ""
    """The cause in a sentence, with the remedy if there is one."""
    last_transition_time: Time | None = None
    """When the status last changed."""
    observed_generation: int | None = None
    """The generation of the object that the condition answers."""


def find_condition(conditions: Sequence[Condition], kind: str) -> Condition | None:
    """The condition of this type, if there is one."""
    return next((each for each in conditions if each.type == kind), None)


def reasons_of(conditions: Sequence[Condition]) -> list[tuple[str, str, str]]:
    """The type, status and reason of each condition, without its message and its time."""
    return [(each.type, each.status, each.reason) for each in conditions]


class Taint(Model, frozen=True):
    """A mark on a node that keeps off the pods that do not tolerate it."""

    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


class NodeSpec(Model, frozen=True):
    """A Node's cordon and taints."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeSystemInfo(Model, frozen=True):
    """The ids of a node's machine and of its current boot."""

    boot_id: str = field(default="", name="bootID")
    system_uuid: str = field(default="", name="systemUUID")


class NodeStatus(Model, frozen=True):
    """A Node's resources and ids, as its kubelet reports them."""

    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    node_info: NodeSystemInfo = field(default_factory=NodeSystemInfo)


class Node(Object, frozen=True):
    """A Node without its conditions. `hosts.Host` has those too."""

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


def taints_patch(
    node: Node, taints: Sequence[Taint], annotations: Mapping[str, str | None]
) -> dict[str, Any]:
    """Make a merge patch that sets a node's taints and changes its annotations.

    It replaces the whole list of taints, so it is made to fail if the node has changed.
    """
    return {
        "metadata": {"resourceVersion": node.metadata.resource_version, "annotations": annotations},
        "spec": {"taints": taints or None},
    }


class Resources(Model, frozen=True):
    """A container's requests and limits."""

    requests: ResourceList = {}
    limits: ResourceList = {}


class Container(Model, frozen=True):
    """A container's resources, and the restart policy that marks an init container as a sidecar."""

    name: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""


class MatchExpression(Model, frozen=True):
    """One test of a label: its key, an operator such as In or Exists, and the values."""

    key: str
    """The label's key."""
    operator: str
    """One of In, NotIn, Exists and DoesNotExist."""
    values: tuple[str, ...] = ()
    """The values for In or NotIn."""

    @property
    def requirement(self) -> Requirement:
        """This test in the form that can be matched against labels."""
        return Requirement(self.key, self.operator, self.values)


class NodeSelectorTerm(Model, frozen=True):
    """Tests of a node's labels, all of which must hold."""

    match_expressions: tuple[MatchExpression, ...] = ()


class NodeSelector(Model, frozen=True):
    """Alternative terms, of which a node must match one."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class NodeAffinity(Model, frozen=True):
    """The required part of a pod's node affinity."""

    required: NodeSelector | None = field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Model, frozen=True):
    """A pod's affinity for nodes. `pod_details.FullAffinity` has that for other pods too."""

    node_affinity: NodeAffinity | None = None

    @property
    def required_terms(self) -> tuple[NodeSelectorTerm, ...]:
        """The terms of which a node must match one; empty if the pod requires none."""
        required = self.node_affinity.required if self.node_affinity else None
        return (required.node_selector_terms or ()) if required else ()


class PodSpec(Model, frozen=True):
    """Where a pod runs or may run, and its containers."""

    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    # Go writes an empty list of containers as null.
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None  # of the pod as a whole
    overhead: ResourceList = {}


class PodCondition(Model, frozen=True):
    """One of a pod's conditions, and when it last changed."""

    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None
    message: str = ""


class ContainerStatus(Model, frozen=True):
    """What a container holds, which differs from its spec while it is being resized."""

    name: str = ""
    resources: Resources | None = None
    allocated_resources: ResourceList = {}


class PodStatus(Model, frozen=True):
    """A pod's phase, its conditions and what its containers hold."""

    phase: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    """A Pod with what tells its class and its requests. `pod_details.DetailedPod` has more."""

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class ConfigMap(Object, frozen=True):
    """A ConfigMap's text data."""

    data: dict[str, str] = {}
