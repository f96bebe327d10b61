"""PersistentVolumes, their claims and their classes, as far as they tie a pod to nodes."""

from collections.abc import Mapping
from itertools import chain, product
from typing import NamedTuple, TypeAlias

from msgspec import field

from joulie.api import labels
from joulie.api.core import MatchExpression, Model, Object
from joulie.api.pod_details import DetailedSelector, DetailedTerm, Present

NodeTerms: TypeAlias = tuple[DetailedTerm, ...]  # a node must match one, if there are any

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
# A node may answer for an old label of a volume by the label that has replaced it.
_SUCCESSORS = {
    "failure-domain.beta.kubernetes.io/zone": labels.ZONE,
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_TOPOLOGY_LABELS = (*_SUCCESSORS, *_SUCCESSORS.values())
_IN_NO_ZONE = DetailedTerm(tuple(MatchExpression(key, "DoesNotExist") for key in _TOPOLOGY_LABELS))


class _Affinity(Model, frozen=True):
    """A volume's node affinity."""

    required: DetailedSelector = field(default_factory=DetailedSelector)


class _ClaimReference(Model, frozen=True):
    """The claim that a volume is bound to, or reserved for."""

    namespace: str = ""
    name: str = ""


class _VolumeSpec(Model, frozen=True):
    """The parts of a volume's spec that tie it to nodes and to claims."""

    local: Present | None = None
    host_path: Present | None = None
    node_affinity: _Affinity = field(default_factory=_Affinity)
    storage_class_name: str = ""
    claim_ref: _ClaimReference | None = None


class _VolumeStatus(Model, frozen=True):
    """Whether a volume is free, bound, or left over from a claim that is gone."""

    phase: str = ""


class VolumeInfo(NamedTuple):
    """Where a PersistentVolume can be used."""

    affinity: NodeTerms
    zones: NodeTerms  # by its labels, as older provisioners state them
    local: bool
    storage_class: str
    available: bool  # no claim has it
    reserved_for: str = ""  # a claim's `namespace/name`


class PersistentVolume(Object, frozen=True):
    """A PersistentVolume."""

    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _VolumeStatus = field(default_factory=_VolumeStatus)

    def reduced(self) -> VolumeInfo:
        """What the control core keeps of it."""
        spec = self.spec
        claim = None if self.status.phase in ("Released", "Failed") else spec.claim_ref
        return VolumeInfo(
            spec.node_affinity.required.node_selector_terms or (),
            _zone_terms(self.metadata.labels),
            spec.local is not None or spec.host_path is not None,
            self.metadata.annotations.get(_OLD_CLASS, spec.storage_class_name),
            spec.claim_ref is None,
            f"{claim.namespace}/{claim.name}" if claim else "",
        )


def _zone_terms(tags: Mapping[str, str]) -> NodeTerms:
    """The nodes that match a volume's labels, and those that have no such label at all."""
    choices = []
    for key in filter(tags.get, _TOPOLOGY_LABELS):
        values = tuple(tags[key].split("__"))
        ways: list[tuple[MatchExpression, ...]] = [(MatchExpression(key, "In", values),)]
        if successor := _SUCCESSORS.get(key):
            ways += [
                (MatchExpression(key, "DoesNotExist"), MatchExpression(successor, "In", values))
            ]
        choices.append(ways)
    if not choices:
        return ()
    return *(DetailedTerm(tuple(chain(*ways))) for ways in product(*choices)), _IN_NO_ZONE


class _ClaimSpec(Model, frozen=True):
    """The volume of a claim, or the class that is to give it one."""

    volume_name: str = ""
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()


class VolumeClaimInfo(NamedTuple):
    """What a PersistentVolumeClaim is bound to, or waits for."""

    volume: str
    storage_class: str
    selected_node: str = ""  # where its volume is being provisioned
    many_nodes: bool = False  # it can be mounted on several at once


class PersistentVolumeClaim(Object, frozen=True):
    """A PersistentVolumeClaim."""

    spec: _ClaimSpec = field(default_factory=_ClaimSpec)

    def reduced(self) -> VolumeClaimInfo | None:
        """What the control core keeps of it. One that is being deleted serves no new pod."""
        if self.metadata.deletion_timestamp:
            return None
        spec, notes = self.spec, self.metadata.annotations
        storage_class = notes.get(_OLD_CLASS, spec.storage_class_name)[:253]
        many_nodes = any(mode.endswith("Many") for mode in spec.access_modes)
        selected = notes.get(_SELECTED_NODE, "")[:253]
        return VolumeClaimInfo(spec.volume_name, storage_class, selected, many_nodes)


class _TopologyValues(Model, frozen=True):
    """The values that a node's label may have."""

    key: str
    values: tuple[str, ...] = ()


class _AllowedTopology(Model, frozen=True):
    """One place in which a class may provision volumes."""

    match_label_expressions: tuple[_TopologyValues, ...] = ()


class StorageClassInfo(NamedTuple):
    """When and where a StorageClass provisions volumes."""

    waits_for_pod: bool
    provisions: bool
    topologies: NodeTerms


class StorageClass(Object, frozen=True):
    """A StorageClass."""

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_AllowedTopology, ...] = ()

    def reduced(self) -> StorageClassInfo:
        """What the control core keeps of it."""
        tests = (each.match_label_expressions for each in self.allowed_topologies)
        return StorageClassInfo(
            self.volume_binding_mode == "WaitForFirstConsumer",
            self.provisioner != _NO_PROVISIONER,
            tuple(
                DetailedTerm(tuple(MatchExpression(t.key, "In", t.values) for t in term))
                for term in tests
            ),
        )
