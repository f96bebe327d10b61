"""The mistakes in the annotations of listed pods, and in those of their owners."""

from joulie.api.annotations import meant_keys, mistakes_on_owner, mistakes_on_pod
from joulie.api.pod_details import OwnedPod
from joulie.kube.owners import OWNERS
from joulie.plugin.source import ListedObjects
from joulie.plugin.workloads import WorkloadName, workload_name


class AnnotationMistakes:
    """Finds them for one pod at a time. Owners that could not be listed are left out."""

    def __init__(self, objects: ListedObjects) -> None:
        self._keys: dict[WorkloadName, frozenset[str]] = {}
        self._makers: dict[WorkloadName, WorkloadName] = {}  # such as a Job's CronJob
        for resource in OWNERS:
            for meta in (owner.metadata for owner in objects.of(resource)):
                name = WorkloadName(meta.namespace, resource.kind, meta.name)
                if keys := meant_keys(meta):
                    self._keys[name] = keys
                if maker := meta.owner:
                    self._makers[name] = WorkloadName(meta.namespace, maker.kind, maker.name)

    def of(self, pod: OwnedPod) -> tuple[str, ...]:
        """A sentence on each."""
        found = mistakes_on_pod(pod.metadata)
        if not self._keys:
            return found
        name = workload_name(pod)
        for owner in (name, self._makers.get(name)):
            if owner and (keys := self._keys.get(owner)):
                found += tuple(mistakes_on_owner(owner.kind, owner.name, keys, pod.metadata))
        return found
