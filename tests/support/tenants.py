"""Puts manifests into the in-memory cluster, and what a tenant could write to slow a pass."""

import itertools

import msgspec
from msgspec.structs import replace

from joulie.api.labels import HOSTNAME, POWER_PROFILE, ZONE
from joulie.api.pod_affinity import REQUIRED
from joulie.api.pod_details import DetailedPod
from joulie.api.resource_claims import DeviceClass, ResourceClaim, ResourceSlice
from joulie.api.volumes import PersistentVolume, PersistentVolumeClaim, StorageClass
from joulie.control.pods import PodInfo
from joulie.control.scheduling.claims import DeviceOffer, Storage
from tests.support.control import Cluster, cpu_node
from tests.support.random_clusters import expression, terms

GPUS = "gpu.example.com"


class TenantCluster(Cluster):
    """It reads volumes and devices, and decodes each object as the controller does."""

    def __init__(self, **variables):
        super().__init__(SLEEP_MAX_PCT_PER_MINUTE=100, WAKE_MAX_PCT_PER_MINUTE=100, **variables)
        claims = self.state.claims
        claims.storage, claims.offer = Storage({}, {}, {}), DeviceOffer({}, {})
        self._serials = itertools.count()

    def add_nodes(self, count=1, build=None, labels=None):
        for _ in range(count):
            self.add(build or cpu_node(), **{HOSTNAME: f"n{len(self.names):04}"} | (labels or {}))
        return self

    def add_pods(self, count=1, *, cores=1, namespace="default", labels=None, status=None, **spec):
        """Returns their keys. Each is younger than the pods before it."""
        spec.setdefault("containers", [{"resources": {"requests": {"cpu": str(cores)}}}])
        manifest = {"metadata": {"namespace": namespace, "labels": labels or {}}, "spec": spec}
        decoded = msgspec.convert(manifest | {"status": status or {}}, DetailedPod)
        pod, keys = PodInfo.of(decoded, POWER_PROFILE), []
        for serial in itertools.islice(self._serials, count):
            keys.append(key := f"{namespace}/pod-{serial}")
            self.state.set_pod(key, replace(pod, key=key, created_at=serial))
        return keys

    def schedule(self, key, row):
        self.state.set_pod(key, replace(self.state.pods.by_key[key], node=self.names[row]))

    def add_storage_class(self, name, **fields):
        self._put(self.state.claims.storage.classes, name, fields, StorageClass)

    def add_volume(self, name, labels=None, status=None, **spec):
        manifest = {"metadata": {"labels": labels or {}}, "spec": spec, "status": status or {}}
        self._put(self.state.claims.storage.volumes, name, manifest, PersistentVolume)

    def add_volume_claim(self, key, **spec):
        self._put(self.state.claims.storage.claims, key, {"spec": spec}, PersistentVolumeClaim)

    def add_device_class(self, name):
        spec = {"selectors": [{"cel": {"expression": f"device.driver == '{name}'"}}]}
        self._put(self.state.claims.offer.classes, name, {"spec": spec}, DeviceClass)

    def add_devices(self, row, *models, driver=GPUS):
        attributes = ({"model": {"string": model}} for model in models)
        devices = [{"name": f"card-{at}", "attributes": own} for at, own in enumerate(attributes)]
        node = self.names[row]
        spec = {"driver": driver, "pool": {"name": node}, "nodeName": node, "devices": devices}
        self._put(self.state.claims.offer.slices, node, {"spec": spec}, ResourceSlice)

    def add_device_claim(self, key, *requests, status=None):
        manifest = {"spec": {"devices": {"requests": requests}}, "status": status or {}}
        self.state.set_device_claim(key, msgspec.convert(manifest, ResourceClaim).reduced())

    def _put(self, items, key, manifest, model):
        items[key] = msgspec.convert(manifest, model).reduced()
        self.state.claims.changed()


def mounting(*claims):
    return {"volumes": [{"persistentVolumeClaim": {"claimName": name}} for name in claims]}


def claiming(*claims):
    return {"resourceClaims": [{"name": name, "resourceClaimName": name} for name in claims]}


def devices(*cel, of=GPUS, **request):
    selectors = [{"cel": {"expression": each}} for each in cel]
    return {"deviceClassName": of, "selectors": selectors, **request}


def on_nodes(selector):
    return {"affinity": {"nodeAffinity": {REQUIRED: selector}}}


def pod_term(key, *tests, **more):
    return {"topologyKey": key, "labelSelector": {"matchExpressions": tests}, **more}


def apart_from(*pod_terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: pod_terms}}}


def spread_by(key, app, **more):
    term = pod_term(key, expression("app", "In", app), whenUnsatisfiable="DoNotSchedule", **more)
    return {"labels": {"app": app}, "topologySpreadConstraints": [term]}


# Each of the following fills a cluster with about so many pods. Most stay just inside the limits on
# what is read of one pod, which costs more than to pass them.


def two_huge_affinities(cluster, _):
    for pod in range(2):
        tests = (expression(HOSTNAME, "In", f"{pod}-{each}") for each in range(12_000))
        cluster.add_pods(**on_nodes(terms(*tests)))


def _absent(serial, count):
    return [expression(f"key-{at}", "NotIn", f"{serial}") for at in range(count)]


def _own_node_rules(serial):
    tests = (expression(HOSTNAME, "NotIn", *(f"{serial}-{at}",) * 15) for at in range(64))
    tolerations = [{"key": f"{serial}-{at}"} for at in range(64)]
    return on_nodes(terms(*tests)) | {"tolerations": tolerations}


def _node(cluster, serial):
    return cluster.names[serial % len(cluster.names)]


def pending_kinds(cluster, pods):
    for serial in range(pods):
        cluster.add_pods(**_own_node_rules(serial))


def running_kinds(cluster, pods):
    for serial in range(pods):
        cluster.add_pods(nodeName=_node(cluster, serial), **_own_node_rules(serial))


def anti_affinities_against_everyone(cluster, pods):
    for serial in range(pods):
        rules = (
            pod_term(HOSTNAME, *_absent((serial, n), 8), namespaceSelector={}) for n in range(8)
        )
        cluster.add_pods(nodeName=_node(cluster, serial), **apart_from(*rules))
    for serial in range(128):
        cluster.add_pods(namespace=f"team-{serial}")


def many_labels(cluster, pods):
    for serial in range(pods):
        labels = {f"key-{at}": f"value-{serial}" for at in range(64)}
        rules = apart_from(*(pod_term(ZONE, *_absent(at, 8)) for at in range(8)))
        node = _node(cluster, serial) if serial % 2 else ""
        cluster.add_pods(namespace=f"team-{serial // 2 % 8}", nodeName=node, labels=labels, **rules)


def spreads_in_many_namespaces(cluster, pods):
    for serial in range(128):
        spread = spread_by(HOSTNAME, "web", nodeTaintsPolicy="Honor")
        cluster.add_pods(max(1, pods // 128), namespace=f"team-{serial}", **spread)


def backlog_of_whole_nodes(cluster, pods):
    cluster.add_pods(len(cluster.names), cores=150)
    for serial in range(127):
        cluster.add_pods(max(1, pods // 127), cores=50 + serial)


def host_ports(cluster, pods):
    for serial in range(pods):
        ports = [{"hostPort": port} for port in (*range(1000 + serial, 1063 + serial), 80)]
        node = _node(cluster, serial) if serial >= 128 else ""
        cluster.add_pods(nodeName=node, containers=[{"ports": ports}])


def local_volumes(cluster, pods):
    late = {"volumeBindingMode": "WaitForFirstConsumer"}
    cluster.add_storage_class("local", provisioner="kubernetes.io/no-provisioner", **late)
    for name in cluster.names:
        place = {"required": terms(expression(HOSTNAME, "In", name))}
        cluster.add_volume(name, storageClassName="local", nodeAffinity=place)
    for serial in range(pods + 64):
        cluster.add_volume_claim(f"default/{serial}", storageClassName="local")
    for serial in range(pods):
        cluster.add_pods(cores=1 + serial / pods, **mounting(*map(str, range(serial, serial + 64))))


def device_claims(cluster, pods):
    cluster.add_device_class(GPUS)
    for row in range(len(cluster.names)):
        cluster.add_devices(row, *["small"] * 7)
    for serial in range(pods + 64):
        cel = " && ".join([f"device.attributes['{GPUS}'].model != '{serial}'"] * 2)
        cluster.add_device_claim(f"default/{serial}", *[{"firstAvailable": [devices(cel)] * 4}] * 2)
    for serial in range(pods):
        cluster.add_pods(**claiming(*map(str, range(serial, serial + 64))))


ABUSES = (
    two_huge_affinities,
    pending_kinds,
    running_kinds,
    anti_affinities_against_everyone,
    many_labels,
    spreads_in_many_namespaces,
    backlog_of_whole_nodes,
    host_ports,
    local_volumes,
    device_claims,
)
