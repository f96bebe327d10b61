"""Seeded random clusters whose pods have every kind of rule that kube-scheduler filters by."""

import itertools
import random
from typing import NamedTuple

from joulie.api.labels import HOSTNAME, MANAGED, ZONE
from joulie.api.pod_affinity import REQUIRED
from tests.support.cluster import NODES, SLICES, node_manifest

NAMESPACES = "/api/v1/namespaces"
VOLUMES = "/api/v1/persistentvolumes"
_STORAGE = "/apis/storage.k8s.io/v1"
_DRA = "/apis/resource.k8s.io/v1"
_REGION = "topology.kubernetes.io/region"
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
_CSI, _LIMITED_CSI, _GPUS = "disk.example.com", "few.example.com", "gpu.example.com"
_TEAMS = {"shop": "web", "search": "web", "batch": "data"}  # by namespace
_APPS, _ZONES, _MODELS = ("api", "db", "cache", "queue"), ("a", "b", "c"), ("small", "large")
_TAINTS = (
    {"key": "dedicated", "value": "batch", "effect": "NoSchedule"},
    {"key": "dedicated", "value": "web", "effect": "NoExecute"},
    {"key": "avoid", "effect": "PreferNoSchedule"},
)
_TOLERATIONS = (
    {"key": "dedicated", "value": "batch"},
    {"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "dedicated", "value": "web", "effect": "NoExecute"},
    {"operator": "Exists", "effect": "NoExecute"},
    {"operator": "Exists"},
)


class Creation(NamedTuple):
    collection: str
    manifest: dict
    status: dict | None = None  # for a kind that is created without one


class PendingPod(NamedTuple):
    manifest: dict
    rules: tuple[str, ...]
    unread: str  # the one of them that Joulie is known not to read, if any

    @property
    def key(self):
        return "{namespace}/{name}".format(**self.manifest["metadata"])


def collection_of(pod):
    return f"{NAMESPACES}/{pod['metadata']['namespace']}/pods"


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def terms(*tests):
    """A node selector with one term for each test."""
    return {"nodeSelectorTerms": [{"matchExpressions": [test]} for test in tests]}


class RandomCluster:
    """`objects` are to be created in their order, and `pending` after them.

    With `unread`, one pending pod in eight also has a rule that Joulie is known not to read.
    """

    def __init__(self, seed, *, unread, nodes=24, bound=40, pending=100):
        self._chance, self._numbers = random.Random(seed), itertools.count()
        self.objects = []
        self.nodes = [f"node-{index}" for index in range(nodes)]
        self.candidates = set()  # the nodes that are managed and Ready
        self._devices = []  # as a claim's allocation names them, each with its node
        self._add_classes()
        # In one cluster of three, a whole zone is down.
        lost_zone = self._pick(*_ZONES) if seed % 3 == 0 else "none"
        for name in self.nodes:
            self._add_node(name, lost_zone)
        for _ in range(4):
            self._add_volume("local", **self._on_one_node())
        self._add_volume("zonal", **self._on_one_node())
        for _ in range(bound):
            self._add_bound_pod()
        self._held = [self._add_held_claim(namespace) for namespace in _TEAMS for _ in range(2)]
        self.pending = []
        while len(self.pending) < pending:
            self._add_pending_pods(unread)

    def _pick(self, *options):
        return self._chance.choice(options)

    def _some(self, options, *counts):
        return self._chance.sample(options, self._pick(*counts))

    def _odds(self, share):
        return self._chance.random() < share

    def _add(self, collection, name=None, *, labels=None, annotations=None, then=None, **body):
        name = name or f"object-{next(self._numbers)}"
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        self.objects.append(Creation(collection, {"metadata": metadata, **body}, then))
        return name

    def _add_classes(self):
        for name, team in _TEAMS.items():
            self._add(NAMESPACES, name, labels={"team": team})
            self._add(f"{NAMESPACES}/{name}/serviceaccounts", "default")
        overhead = {"podFixed": {"cpu": "1500m", "memory": "2Gi"}}
        self._add("/apis/node.k8s.io/v1/runtimeclasses", "vm", handler="vm", overhead=overhead)
        classes, late = f"{_STORAGE}/storageclasses", {"volumeBindingMode": "WaitForFirstConsumer"}
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": self._some(_ZONES, 1, 2)}]}]
        self._add(classes, "at-once", provisioner=_CSI)
        self._add(classes, "anywhere", provisioner=_CSI, **late)
        self._add(classes, "zonal", provisioner=_CSI, allowedTopologies=zones, **late)
        for name in ("local", "used-up"):
            self._add(classes, name, provisioner="kubernetes.io/no-provisioner", **late)
        ours = f'device.driver == "{_GPUS}"'
        large = f'{ours} && device.attributes["{_GPUS}"].model == "large"'
        for name, cel in ((_GPUS, ours), (f"large.{_GPUS}", large)):
            self._add(f"{_DRA}/deviceclasses", name, spec={"selectors": _cel(cel)})
        links = {"selectors": _cel('device.driver == "link.example.com"')}
        self._add(f"{_DRA}/deviceclasses", "link", spec=links)
        self._add_slice("link.example.com", [{"name": "link"}], nodeSelector=self._in_a_zone())

    def _add_node(self, name, lost_zone):
        labels = {"disk": self._pick("ssd", "hdd"), "generation": self._pick("3", "7", "12")}
        if self._odds(0.85):
            labels |= {ZONE: self._pick(*_ZONES), _REGION: "north"}
        if self._odds(0.7):
            labels["rack"] = self._pick("r1", "r2", "r3", "r4", "r5")
        labels[MANAGED] = "true" if self._odds(0.85) else "false"
        resources = {
            "cpu": self._pick("4", "7500m", "16", "32"),
            "memory": self._pick("8Gi", "30G", "64Gi"),
            "pods": self._pick("2", "3", *["110"] * 6),
            "ephemeral-storage": self._pick("20Gi", "200Gi"),
            "hugepages-2Mi": self._pick("0", "0", "1Gi"),
        }
        if self._odds(0.4):
            resources["example.com/dongle"] = self._pick("0", "1", "4")
        if self._odds(0.3):
            resources["nvidia.com/gpu"] = self._pick("2", "4")
        elif self._odds(0.6):
            self._add_gpus(name)
        node = node_manifest(name, labels, resources)
        node["spec"] = {"taints": self._some(_TAINTS, 0, 0, 0, 0, 1, 2)}
        ready = labels.get(ZONE) != lost_zone and self._odds(0.95)
        node["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
        if not ready:
            node["spec"]["taints"] += [
                {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
            ]
        elif labels[MANAGED] == "true":
            self.candidates.add(name)
        self.objects.append(Creation(NODES, node))
        driver = {"name": _LIMITED_CSI, "nodeID": name, "allocatable": {"count": self._pick(1, 8)}}
        self._add(f"{_STORAGE}/csinodes", name, spec={"drivers": [driver]})

    def _add_gpus(self, node):
        devices = []
        for index in range(self._pick(1, 2, 4)):
            attributes = {
                "model": {"string": self._pick(*_MODELS)},
                "index": {"int": index},
                "socket": {"int": index % 2},
                f"{_GPUS}/ecc": {"bool": self._odds(0.7)},
                "firmware": {"version": self._pick("1.0.0", "2.1.0")},
            }
            memory = {"memory": {"value": self._pick("24Gi", "80Gi")}}
            taints = [{"key": "faulty", "effect": "NoSchedule"}] * self._odds(0.1)
            name = f"gpu-{index}"
            devices += [
                {"name": name, "attributes": attributes, "capacity": memory, "taints": taints}
            ]
            self._devices.append((node, {"driver": _GPUS, "pool": node, "device": name}))
        self._add_slice(_GPUS, devices, nodeName=node)

    def _add_slice(self, driver, devices, **place):
        pool = {"name": place.get("nodeName", "fabric"), "generation": 1, "resourceSliceCount": 1}
        self._add(SLICES, spec={"driver": driver, "pool": pool, "devices": devices, **place})

    def _in_a_zone(self):
        return terms(expression(ZONE, "In", *self._some(_ZONES, 1, 2)))

    def _on_one_node(self):
        return {
            "nodeAffinity": {"required": terms(expression(HOSTNAME, "In", self._pick(*self.nodes)))}
        }

    def _pod(self, cores):
        labels = {"app": self._pick(*_APPS), "version": self._pick("1", "2")}
        if self._odds(0.5):
            labels["tier"] = self._pick("front", "back")
        metadata = {"name": f"pod-{next(self._numbers)}", "namespace": self._pick(*_TEAMS)}
        spec = {"containers": [self._container(cores)], "affinity": {}}
        spec["tolerations"] = self._some(_TOLERATIONS, 0, 0, 1, 2)
        return {"metadata": metadata | {"labels": labels}, "spec": spec}

    def _container(self, cores=("0", "500m", "2", "4"), **more):
        requests = {"cpu": self._pick(*cores), "memory": self._pick("0", "1Gi", "6G")}
        name = f"part-{next(self._numbers)}"
        return {"name": name, "image": "none", "resources": {"requests": requests}, **more}

    def _add_bound_pod(self):
        """Nothing checks that it fits, so some nodes are overcommitted."""
        pod, status = self._pod(("0", "500m", "1", "3")), None
        pod["spec"]["nodeName"] = self._pick(*self.nodes)
        for rule in (self.host_port, self.extended_resource, self.init_containers):
            if self._odds(0.25):
                rule(pod)
        if self._odds(0.15):
            self.anti_affinity(pod)
        if self._odds(0.1):  # it is being deleted
            pod["metadata"]["finalizers"] = ["example.com/wait"]
        if self._odds(0.1):
            status = {"phase": "Succeeded"}
        elif self._odds(0.1):  # it is being shrunk
            held = {"name": pod["spec"]["containers"][0]["name"], "image": "none", "imageID": ""}
            held |= {"ready": True, "restartCount": 0, "resources": {"requests": {"cpu": "5"}}}
            status = {"containerStatuses": [held]}
        self.objects.append(Creation(collection_of(pod), pod, status))

    def _add_pending_pods(self, with_unread):
        pod = self._pod(("0", "250m", "1", "3"))
        rules = dict.fromkeys(self._some(READ, 0, 1, 1, 1, 2, 2, 3))
        unread = self._some(UNREAD, int(with_unread and self._odds(1 / 8)))
        for rule in (*rules, *unread):
            rule(self, pod)
        names = tuple(rule.__name__ for rule in (*rules, *unread))
        self.pending.append(first := PendingPod(pod, names, names[-1] if unread else ""))
        if "resourceClaims" not in pod["spec"] and self._odds(0.15):
            # Joulie answers for equal pods together, so it must see that these two differ.
            other = self._pod(("0",))["metadata"] | {"namespace": pod["metadata"]["namespace"]}
            self.pending.append(first._replace(manifest=pod | {"metadata": other}))

    def node_selector(self, pod):
        pod["spec"]["nodeSelector"] = dict(self._some([("disk", "ssd"), (ZONE, "a")], 1, 1, 2))

    def node_affinity(self, pod):
        tests = [
            expression(ZONE, self._pick("In", "NotIn"), *self._some(_ZONES, 1, 2)),
            expression("rack", self._pick("Exists", "DoesNotExist")),
            expression("generation", self._pick("Gt", "Lt"), self._pick("3", "7", "10")),
            expression("disk", "NotIn", "hdd"),
        ]
        by_name = expression("metadata.name", self._pick("In", "NotIn"), self._pick(*self.nodes))
        options = [{"matchExpressions": self._some(tests, 1, 2)} for _ in range(3)]
        chosen = self._some([*options, {"matchFields": [by_name]}, {}], 1, 2)
        pod["spec"]["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": chosen}}

    def _pod_selector(self, pod):
        return self._pick(
            *[{"matchLabels": {"app": pod["metadata"]["labels"]["app"]}}] * 3,
            {"matchLabels": {"app": self._pick(*_APPS), "tier": "back"}},
            {"matchExpressions": [expression("app", "In", *self._some(_APPS, 2))]},
            {"matchExpressions": [expression("tier", self._pick("Exists", "DoesNotExist"))]},
            {"matchExpressions": [expression("app", "NotIn", *self._some(_APPS, 3))]},
            self._pick({}, None),
        )

    def _pod_term(self, pod):
        term = {"topologyKey": self._pick(HOSTNAME, HOSTNAME, ZONE, "rack")}
        if (selector := self._pod_selector(pod)) is not None:
            keys = self._pick("", "", "", "matchLabelKeys", "mismatchLabelKeys")
            term |= {"labelSelector": selector} | ({keys: ["version"]} if keys else {})
        if self._odds(0.25):
            term["namespaces"] = self._some(list(_TEAMS), 1, 2)
        if self._odds(0.25):
            term["namespaceSelector"] = self._pick({}, {"matchLabels": {"team": "web"}})
        return term

    def pod_affinity(self, pod):
        chosen = [self._pod_term(pod) for _ in range(self._pick(1, 1, 2))]
        pod["spec"]["affinity"]["podAffinity"] = {REQUIRED: chosen}

    def anti_affinity(self, pod):
        chosen = [self._pod_term(pod) for _ in range(self._pick(1, 1, 2))]
        pod["spec"]["affinity"]["podAntiAffinity"] = {REQUIRED: chosen}

    def spread(self, pod):
        constraints = pod["spec"]["topologySpreadConstraints"] = []
        for key in self._some([ZONE, "rack", HOSTNAME], 1, 1, 2):
            constraint = {
                "topologyKey": key,
                "maxSkew": self._pick(1, 1, 2),
                "labelSelector": self._pod_selector(pod),
                "whenUnsatisfiable": "DoNotSchedule" if self._odds(0.9) else "ScheduleAnyway",
                "nodeAffinityPolicy": self._pick(None, "Honor", "Ignore"),
                "nodeTaintsPolicy": self._pick(None, "Honor", "Honor", "Ignore"),
            }
            if constraint["whenUnsatisfiable"] == "DoNotSchedule":
                constraint["minDomains"] = self._pick(None, None, 3, 5)
            if constraint["labelSelector"] and self._odds(0.3):
                constraint["matchLabelKeys"] = ["version", "absent"]
            constraints.append(constraint)

    def host_port(self, pod):
        port = {"containerPort": 80, "hostPort": self._pick(80, 80, 443)}
        port |= {"protocol": self._pick("TCP", "TCP", "UDP")}
        port |= {"hostIP": self._pick("", "0.0.0.0", "192.0.2.1", "192.0.2.2")}
        if self._odds(0.7):
            pod["spec"]["containers"][0]["ports"] = [port]
        else:
            holder = self._container(("0",), ports=[port], restartPolicy=self._pick("Always", None))
            pod["spec"].setdefault("initContainers", []).append(holder)

    def init_containers(self, pod):
        for _ in range(self._pick(1, 2, 3)):
            container = self._container(restartPolicy=self._pick("Always", None))
            pod["spec"].setdefault("initContainers", []).append(container)

    def pod_level_requests(self, pod):
        """The API server wants them to cover the containers', which ask for 15 cores at most."""
        cores = self._pick("15", "16", "30")
        pod["spec"]["resources"] = {self._pick("requests", "limits"): {"cpu": cores}}

    def overhead(self, pod):
        pod["spec"]["runtimeClassName"] = "vm"

    def extended_resource(self, pod):
        name, *amounts = self._pick(
            ("example.com/dongle", "1", "3"),
            ("nvidia.com/gpu", "1", "3"),
            ("hugepages-2Mi", "512Mi", "1Gi"),
            ("ephemeral-storage", "15Gi", "100Gi"),
        )
        pod["spec"]["containers"][0]["resources"]["limits"] = {name: self._pick(*amounts)}

    def _add_volume(self, storage_class, *, labels=None, driver=_CSI, modes=None, **spec):
        name = f"volume-{next(self._numbers)}"
        spec = {"capacity": {"storage": self._pick("10Gi", "100Gi")}, **spec}
        spec |= {"storageClassName": storage_class, "accessModes": modes or ["ReadWriteOnce"]}
        spec["csi"] = {"driver": driver, "volumeHandle": name}
        phase = "Bound" if "claimRef" in spec else "Available"
        return self._add(VOLUMES, name, labels=labels, spec=spec, then={"phase": phase})

    def _mount(self, pod, claim=None):
        claim = claim or f"claim-{next(self._numbers)}"
        volume = {"name": claim, "persistentVolumeClaim": {"claimName": claim}}
        pod["spec"].setdefault("volumes", []).append(volume)
        return {"namespace": pod["metadata"]["namespace"], "name": claim}

    def _add_volume_claim(self, reference, annotations=None, *, size="1Gi", modes=None, **spec):
        spec["accessModes"] = modes or ["ReadWriteOnce"]
        spec["resources"] = {"requests": {"storage": size}}
        collection = f"{NAMESPACES}/{reference['namespace']}/persistentvolumeclaims"
        self._add(collection, reference["name"], annotations=annotations, spec=spec)

    def _mount_bound(self, pod, modes=None, **volume):
        reference = self._mount(pod)
        name = self._add_volume("at-once", claimRef=reference, modes=modes, **volume)
        done = {"pv.kubernetes.io/bind-completed": "yes"}
        self._add_volume_claim(reference, done, modes=modes, volumeName=name)
        return reference["name"]

    def bound_volume(self, pod):
        place = self._pick(self._on_one_node(), {"nodeAffinity": {"required": self._in_a_zone()}})
        self._mount_bound(pod, **place)

    def volume_with_zone_labels(self, pod):
        labels = {self._pick(ZONE, _OLD_ZONE): "__".join(self._some(_ZONES, 1, 2))}
        self._mount_bound(pod, labels=labels | self._pick({}, {_REGION: "north"}))

    def late_volume(self, pod):
        reference, name = self._mount(pod), self._pick("anywhere", "zonal", "local", "used-up")
        annotations, spec = {}, {"storageClassName": name}
        if self._odds(0.2):
            annotations, spec = {"volume.beta.kubernetes.io/storage-class": name}, {}
        if self._odds(0.2):
            self._add_volume(name, claimRef=reference, **self._on_one_node())
        elif self._odds(0.25):
            annotations["volume.kubernetes.io/selected-node"] = self._pick(*self.nodes)
        self._add_volume_claim(reference, annotations, **spec)

    def volume_that_is_not_there(self, pod):
        reference = self._mount(pod)
        if self._odds(0.7):
            self._add_volume_claim(reference, storageClassName=self._pick("at-once", "mistyped"))

    def _gpu_request(self, *cel):
        attribute = f'device.attributes["{_GPUS}"]'
        tests = (
            f'{attribute}.model {self._pick("==", "!=")} "{self._pick(*_MODELS)}"',
            f"{attribute}['index'] {self._pick('<', '>=', '==')} {self._pick(0, 1, 2)}",
            f"{attribute}.ecc == true",
            f'device.capacity["{_GPUS}"].memory.compareTo(quantity("40Gi")) >= 0',
        )
        request = {"deviceClassName": self._pick(_GPUS, _GPUS, f"large.{_GPUS}")}
        request["selectors"] = _cel(*cel or filter(None, [" && ".join(self._some(tests, 0, 1, 2))]))
        if self._odds(0.15):
            request["tolerations"] = [{"key": "faulty", "operator": "Exists"}]
        all_or_some = (
            {"allocationMode": "All"} if self._odds(0.2) else {"count": self._pick(1, 1, 2)}
        )
        return request | all_or_some

    def _add_device_claim(self, namespace, requests, status=None, **devices):
        devices["requests"] = [{"name": f"r{at}", **each} for at, each in enumerate(requests)]
        collection = f"{_DRA}/namespaces/{namespace}/resourceclaims"
        return self._add(collection, spec={"devices": devices}, then=status)

    def _claim(self, pod, *requests, name=None, **devices):
        name = name or self._add_device_claim(pod["metadata"]["namespace"], requests, **devices)
        claims = pod["spec"].setdefault("resourceClaims", [])
        claims.append({"name": name, "resourceClaimName": name})

    def _add_held_claim(self, namespace):
        """It is reserved, or kube-scheduler would take its device back."""
        if not self._devices:
            return namespace, None
        node, device = self._devices.pop(self._chance.randrange(len(self._devices)))
        place = {"nodeSelectorTerms": [{"matchFields": [expression("metadata.name", "In", node)]}]}
        status = {
            "allocation": {
                "devices": {"results": [device | {"request": "r0"}]},
                "nodeSelector": place,
            },
            "reservedFor": [{"resource": "pods", "name": "holder", "uid": "0"}],
        }
        request = {"exactly": {"deviceClassName": _GPUS}}
        return namespace, self._add_device_claim(namespace, [request], status)

    def device_claim(self, pod):
        self._claim(pod, *({"exactly": self._gpu_request()} for _ in range(self._pick(1, 1, 2))))

    def device_alternatives(self, pod, mode="ExactCount"):
        second = self._gpu_request() | {"name": "second", "allocationMode": mode}
        second["count"] = None if mode == "All" else self._pick(1, 2)
        options = {"firstAvailable": [self._gpu_request() | {"name": "first"}, second]}
        self._claim(pod, options, *self._some([{"exactly": self._gpu_request()}], 0, 1))

    def allocated_claim(self, pod):
        if own := [name for at, name in self._held if name and at == pod["metadata"]["namespace"]]:
            self._claim(pod, name=self._pick(*own))

    def device_class_that_is_not_there(self, pod):
        self._claim(pod, {"exactly": {"deviceClassName": "mistyped"}})

    def volume_of_one_pod(self, pod):
        claim, holder = self._mount_bound(pod, ["ReadWriteOncePod"]), self._pod(("0",))
        holder["metadata"]["namespace"] = pod["metadata"]["namespace"]
        holder["spec"]["nodeName"] = self._pick(*self.nodes)
        self._mount(holder, claim)
        self.objects.append(Creation(collection_of(holder), holder))

    def attach_limit(self, pod):
        for _ in range(2):
            self._mount_bound(pod, driver=_LIMITED_CSI)

    def size_of_a_local_volume(self, pod):
        self._add_volume_claim(self._mount(pod), size="50Gi", storageClassName="local")

    def other_cel(self, pod):
        own = f'device.attributes["{_GPUS}"]'
        cel = self._pick(
            f'{own}.model == "small" || {own}.index > 1',
            f'{own}.firmware.isGreaterThan(semver("2.0.0"))',
            f'!({own}.model.startsWith("s") && {own}.index == 0 && {own}.model.endsWith("l"))',
        )
        self._claim(pod, {"exactly": self._gpu_request(cel)})

    def device_constraint(self, pod):
        request = {"exactly": {"deviceClassName": _GPUS, "count": 2}}
        self._claim(pod, request, constraints=[{"matchAttribute": f"{_GPUS}/socket"}])

    def all_devices_as_a_fallback(self, pod):
        self.device_alternatives(pod, "All")

    def device_of_a_zone(self, pod):
        self._claim(pod, {"exactly": {"deviceClassName": "link"}})

    def long_node_affinity(self, pod):
        absent = [expression(f"absent-{index}", "Exists") for index in range(70)]
        required = terms(*absent, expression("disk", "In", "ssd"))
        pod["spec"]["affinity"]["nodeAffinity"] = {REQUIRED: required}
        self.spread(pod)

    def long_pod_affinity(self, pod):
        labels = pod["metadata"]["labels"] | {"unique": pod["metadata"]["name"]}
        pod["metadata"]["labels"] = labels
        wanted = [{"app": labels["app"]}] * 8 + [{"unique": labels["unique"]}]
        chosen = [{"topologyKey": "rack", "labelSelector": {"matchLabels": w}} for w in wanted]
        pod["spec"]["affinity"]["podAffinity"] = {REQUIRED: chosen}

    def affinity_to_a_pod_of_many_labels(self, pod):
        other, wanted = self._pod(("0",)), {"wanted-by": pod["metadata"]["name"]}
        other["metadata"]["namespace"] = pod["metadata"]["namespace"]
        other["metadata"]["labels"] |= {f"note-{index}": "" for index in range(70)} | wanted
        other["spec"]["nodeName"] = self._pick(*self.nodes)
        self.objects.append(Creation(collection_of(other), other))
        term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": wanted}}
        pod["spec"]["affinity"]["podAffinity"] = {REQUIRED: [term]}


def _cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


# A rule that is listed more often is drawn more often.
READ = (
    RandomCluster.node_selector,
    *[RandomCluster.node_affinity] * 2,
    *[RandomCluster.pod_affinity] * 2,
    *[RandomCluster.anti_affinity] * 2,
    *[RandomCluster.spread] * 4,
    RandomCluster.host_port,
    RandomCluster.init_containers,
    RandomCluster.pod_level_requests,
    RandomCluster.overhead,
    *[RandomCluster.extended_resource] * 2,
    RandomCluster.bound_volume,
    RandomCluster.volume_with_zone_labels,
    *[RandomCluster.late_volume] * 2,
    RandomCluster.volume_that_is_not_there,
    *[RandomCluster.device_claim] * 2,
    RandomCluster.device_alternatives,
    RandomCluster.allocated_claim,
    RandomCluster.device_class_that_is_not_there,
)
UNREAD = (
    RandomCluster.volume_of_one_pod,
    RandomCluster.attach_limit,
    RandomCluster.size_of_a_local_volume,
    RandomCluster.other_cel,
    RandomCluster.device_constraint,
    RandomCluster.all_devices_as_a_fallback,
    RandomCluster.device_of_a_zone,
    RandomCluster.long_node_affinity,
    RandomCluster.long_pod_affinity,
    RandomCluster.affinity_to_a_pod_of_many_labels,
)
