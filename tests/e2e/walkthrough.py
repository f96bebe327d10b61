"""What an operator does by the manual, from the first install to the last uninstall.

Each step checks the guests' own files and power state, and not only what Joulie says of them.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.e2e import bmc, images
from tests.e2e.cluster import BMC, PROMETHEUS, is_true
from tests.e2e.guest import PATIENCE
from tests.support.helm import CHARTS
from tests.support.waiting import eventually

NAMESPACE = "joulie-system"
GUARD_TAINT = "kube-dethrottler/high-load"
# Those of rootfs/usr/local/bin/fake-powercap, and the default eco cap of 60 %.
RATED_WATTS, UNCAPPED_WATTS, ECO_WATTS = 200, 150, 120
_LIMIT_FILE = "/sys/class/powercap/intel-rapl:0/constraint_0_power_limit_uw"
GPUS = [f"0000:a{index}:00.0" for index in range(4)]
GPU_RESOURCE, GPU_WATTS = "amd.com/gpu", 750  # as rootfs/usr/local/bin/fake-gpus makes them
_RATE_WINDOW = 60
_SOONER = {"RECONCILE_INTERVAL": "20s", "PROMETHEUS_RATE_WINDOW": f"{_RATE_WINDOW}s"}
_JOULIE = "/apis/joulie.io/v1alpha1"


def until(check):
    return eventually(check, PATIENCE, pause=2)


class Walkthrough:
    def __init__(self, cluster):
        self.cluster = cluster
        self.get = cluster.admin.get
        on_infra = {"kubernetes.io/hostname": "infra"}
        self.values = {
            "observeOnly": True,
            "image": {"repository": images.FULL},
            "agent": {"image": {"repository": images.NODE}},
            "controllerManager": {
                "env": {"PROMETHEUS_ADDRESS": f"http://{PROMETHEUS}", **_SOONER},
                "nodeSelector": on_infra,
            },
            "schedulerExtender": {"enabled": True, "hostNetwork": True, "nodeSelector": on_infra},
        }

    @property
    def steps(self):
        return [
            self.install_and_observe,
            self.turn_capping_on,
            self.put_the_worker_to_sleep,
            self.wake_it_for_a_pending_pod,
            self.hold_a_power_budget,
            self.let_the_guard_taint_both_nodes,
            self.uninstall_joulie,
            self.uninstall_the_guard,
            self.limit_each_gpu,
        ]

    def install_and_observe(self):
        self.prepare_for_joulie()
        notes = self.helm_joulie("install")
        stanza = notes[notes.index("  extenders:") :].partition("\n\n")[0]
        self.cluster.connect_scheduler(**yaml.safe_load(stanza)["extenders"][0])

        for guest in self.cluster.guests:
            self.await_measurement(guest, UNCAPPED_WATTS)
        until(lambda: self.node_of("eco"))
        assert [self.limit(guest) for guest in self.cluster.guests] == [RATED_WATTS] * 2
        [agent] = [pod for pod in self.pods(NAMESPACE) if pod["spec"]["nodeName"] == "worker"]
        report = self.kubectl(
            "exec", "-n", NAMESPACE, agent["metadata"]["name"], "--", "joulie", "doctor"
        )
        assert "rapl" in report.lower(), report

    def turn_capping_on(self):
        self.values["observeOnly"] = False
        self.helm_joulie("upgrade")
        eco, fast = self.node_of("eco"), self.node_of("performance")
        until(lambda: self.limit(eco) == ECO_WATTS)
        until(lambda: self.twin(eco)["status"]["controlStatus"]["cpu"]["result"] == "applied")
        self.await_measurement(eco, ECO_WATTS)
        assert self.limit(fast) == RATED_WATTS

        # Only the extender stands between this pod and the node that it selects.
        self.create_pod("fast", eco, annotations={"joulie.io/workload-class": "performance"})
        refusal = until(lambda: self.pod("fast")["status"]["conditions"][0]["message"])
        assert "eco" in refusal, refusal
        self.kubectl("delete", "pod", "fast")

    def put_the_worker_to_sleep(self):
        server, worker = self.cluster.bmc, self.cluster.worker
        keys = {
            "node": "worker",
            "address": f"https://{BMC}{bmc.SYSTEM}",
            "username": server.username,
            "password": server.password,
            "fingerprint": self.fingerprint_to_pin(),
        }
        literals = [f"--from-literal={key}={value}" for key, value in keys.items()]
        self.kubectl("-n", NAMESPACE, "create", "secret", "generic", "bmc-worker", *literals)
        self.kubectl("-n", NAMESPACE, "label", "secret", "bmc-worker", "joulie.io/bmc=true")
        sleep = {"enabled": True, "after": "30s", "recheck": "10s", "spare": 0}
        self.values["policy"] = {
            "type": "adaptive",
            "adaptive": {"poolHold": "10s"},
            "sleep": sleep,
        }
        self.helm_joulie("upgrade")
        controller = "deployment/joulie-controller-manager"
        self.kubectl("exec", "-n", NAMESPACE, controller, "--", "joulie", "bmc", "check", "worker")

        self.boot_before = worker.run("cat /proc/sys/kernel/random/boot_id")
        self.kubectl("label", "node", "worker", "joulie.io/sleep=true")
        until(lambda: self.twin(worker)["status"]["sleep"]["phase"] == "asleep")
        until(lambda: not self.cluster.is_ready("worker"))
        assert not worker.is_on
        assert server.resets == ["GracefulShutdown"]

    def wake_it_for_a_pending_pod(self):
        worker = self.cluster.worker
        self.create_pod("waiting", worker)
        until(lambda: is_true(self.pod("waiting"), "Ready"))
        assert self.cluster.bmc.resets == ["GracefulShutdown", "On"]
        assert worker.run("cat /proc/sys/kernel/random/boot_id") != self.boot_before
        until(lambda: self.twin(worker)["status"]["sleep"]["phase"] == "awake")
        until(lambda: not self.taints(worker))

    def hold_a_power_budget(self):
        """A ceiling outlasts its agent, so only the uninstall's hook can lift this one."""
        spec = {"nodeSelector": {}, "limitWatts": 300, "hostWatts": 50, "minCpuCapWatts": 40}
        budget = {
            "apiVersion": "joulie.io/v1alpha1",
            "kind": "PowerBudget",
            "metadata": {"name": "site"},
        }
        self.cluster.admin.post(f"{_JOULIE}/powerbudgets", budget | {"spec": spec})
        until(lambda: is_true(self.get(f"{_JOULIE}/powerbudgets/site"), "Guaranteed"))
        assert sum(map(self.limit, self.cluster.guests)) <= 300 - 2 * 50

    def let_the_guard_taint_both_nodes(self):
        # Starting pods is itself a load of about 3 for each emulated CPU.
        thresholds = {"load1m": 10, "load5m": 0, "load15m": 0}
        config = {"thresholds": thresholds, "cooldownPeriod": "1h", "maxTaintedNodes": 2}
        values = {"image": {"repository": images.NODE}, "config": config}
        self.helm("install", "joulie-guard", "kube-system", values)
        assert [self.taints(guest) for guest in self.cluster.guests] == [set(), set()]
        self.overload_until_tainted()

    def uninstall_joulie(self):
        """Its hooks must run although every node has the guard's taint."""
        guests = self.cluster.guests
        assert all(self.limit(guest) < RATED_WATTS for guest in guests)
        assert all(GUARD_TAINT in self.taints(guest) for guest in guests)
        self.cluster.connect_scheduler()
        self.helm_uninstall("joulie", NAMESPACE)
        assert [self.limit(guest) for guest in guests] == [RATED_WATTS] * 2
        # The accounts outlast the release, and go only with their CRD.
        accounts = [each["spec"] for each in self.get(f"{_JOULIE}/energyaccounts")["items"]]
        rows = {(spec["by"], row["name"]) for spec in accounts for row in spec.get("rows", ())}
        assert rows >= {("node", "infra"), ("node", "worker"), ("namespace", NAMESPACE)}, rows
        tools = self.cluster.tools
        crds = tools.run("helm", "show", "crds", CHARTS / "joulie")
        tools.run("kubectl", "delete", "--filename=-", stdin=crds)

    def uninstall_the_guard(self):
        self.overload_until_tainted()  # the release has lifted its taints
        self.helm_uninstall("joulie-guard", "kube-system")
        for guest in self.cluster.guests:
            metadata = self.cluster.node(guest.name)["metadata"]
            marks = {key for key in metadata["labels"] | metadata["annotations"] if "joulie" in key}
            assert marks <= {"joulie.io/managed", "joulie.io/sleep"}, marks  # the operator's own
            assert not self.taints(guest)

        def nothing_is_left():
            assert not (names := self.leftovers()), names
            return True

        until(nothing_is_left)

    def limit_each_gpu(self):
        """It installs Joulie anew, so that no other step has to reckon with the GPUs."""
        worker = self.cluster.worker
        worker.run(f"/usr/local/bin/fake-gpus {' '.join(GPUS)}")
        self.start_device_plugin(worker)
        self.prepare_for_joulie()
        self.values |= {"observeOnly": False, "policy": {"type": "adaptive"}}
        self.values["schedulerExtender"] = {"enabled": False}
        self.helm_joulie("install")
        until(lambda: self.get(f"{_JOULIE}/nodehardwares/worker")["status"]["gpu"]["holdersKnown"])

        performance = {"joulie.io/workload-class": "performance"}
        self.create_pod("urgent", worker, annotations=performance, gpus=1)
        # A pod that never completes is a service, and gets no limit while its load is unknown.
        self.create_pod("batch", worker, gpus=2, restart_policy="OnFailure")
        for name in ("urgent", "batch"):
            until(lambda name=name: is_true(self.pod(name), "Ready"))
        given = self.kubectl("exec", "batch", "--", "/bin/busybox", "sh", "-c", "echo $DEVICES")
        assert len(given.split()) == 2, given
        until(lambda: self.capped_gpus(worker) == set(given.split()))
        until(lambda: self.twin(worker)["status"]["controlStatus"]["gpu"]["result"] == "applied")
        assert self.capped_gpus(worker) == set(given.split())
        self.helm_uninstall("joulie", NAMESPACE)
        assert not self.capped_gpus(worker)

    def prepare_for_joulie(self):
        labels = {"pod-security.kubernetes.io/enforce": "privileged"}
        metadata = {"name": NAMESPACE, "labels": labels}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self.cluster.tools.run("kubectl", "apply", "--filename=-", stdin=json.dumps(namespace))
        self.kubectl("label", "--overwrite", "node", "infra", "worker", "joulie.io/managed=true")

    def start_device_plugin(self, guest):
        directory = "/var/lib/kubelet/device-plugins"
        program = Path(__file__).with_name("device_plugin.py").read_text()
        container = {
            "name": "plugin",
            "image": f"{images.NODE}:{images.VERSION}",
            "command": ["python", "-c", program, directory, GPU_RESOURCE, *GPUS],
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [{"name": "sockets", "mountPath": directory}],
        }
        volumes = [{"name": "sockets", "hostPath": {"path": directory}}]
        spec = {"nodeName": guest.name, "containers": [container], "volumes": volumes}
        pod = {"metadata": {"name": "device-plugin"}, "spec": spec}
        self.cluster.admin.post("/api/v1/namespaces/default/pods", pod)
        offered = str(len(GPUS))
        until(lambda: self.cluster.node(guest.name)["status"]["capacity"][GPU_RESOURCE] == offered)

    def capped_gpus(self, guest):
        files = [f"/sys/bus/pci/devices/{gpu}/hwmon/hwmon0/power1_cap" for gpu in GPUS]
        limits = zip(GPUS, guest.run(f"cat {' '.join(files)}").split(), strict=True)
        return {gpu for gpu, limit in limits if int(limit) < GPU_WATTS * 1e6}

    def overload_until_tainted(self):
        spin = "for n in $(seq 80); do while :; do :; done & done; wait"
        for guest in self.cluster.guests:
            command = ["/bin/busybox", "sh", "-c", spin]
            self.create_pod(f"load-{guest.name}", guest, command=command)
        for guest in self.cluster.guests:
            until(lambda guest=guest: GUARD_TAINT in self.taints(guest))
        self.kubectl("delete", "pod", "load-infra", "load-worker")

    def leftovers(self):
        """Whatever is named after Joulie, of the kinds that the charts and services create."""
        kinds = (
            "all,crds,configmaps,leases,serviceaccounts,resourcequotas,roles,rolebindings,clusterroles,"
            "clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
        )
        names = self.kubectl("get", kinds, "--all-namespaces", "--output=name").split()
        return [name for name in names if "joulie" in name]

    def fingerprint_to_pin(self):
        """Ask `joulie bmc check`, which must refuse the factory certificate."""
        server = self.cluster.bmc
        address = f"https://127.0.0.1:{server.server_port}{bmc.SYSTEM}"
        command = [sys.executable, "-m", "joulie", "bmc", "check", "--address", address]
        command += ["--username", server.username, "--password-file", "-", "-o", "json"]
        check = subprocess.run(command, input=server.password, capture_output=True, text=True)
        assert check.returncode == 1, check.stdout + check.stderr
        return json.loads(check.stdout)["bmcs"][0]["certificate"]["fingerprint"]

    def helm_joulie(self, verb):
        return self.helm(verb, "joulie", NAMESPACE, self.values)

    def helm(self, verb, chart, namespace, values):
        """Install or upgrade, wait until the pods are Ready, and return the notes."""
        arguments = [verb, chart, CHARTS / chart, "--namespace", namespace, "--values=-"]
        arguments += ["--wait", f"--timeout={PATIENCE}s"]
        notes = self.cluster.tools.run("helm", *arguments, stdin=json.dumps(values))
        until(lambda: all(is_true(pod, "Ready") for pod in self.pods(namespace)))
        for pod in self.pods(namespace):
            assert not pod["status"]["containerStatuses"][0]["restartCount"], pod["status"]
        return notes

    def helm_uninstall(self, release, namespace):
        self.cluster.tools.run("helm", "uninstall", release, "-n", namespace)

    def create_pod(
        self, name, guest, annotations=None, command=None, gpus=0, restart_policy="Always"
    ):
        container = {"name": "main", "image": images.BUSYBOX, "command": command}
        container["resources"] = {"limits": {GPU_RESOURCE: str(gpus)} if gpus else {}}
        spec = {
            "containers": [container],
            "nodeSelector": {"kubernetes.io/hostname": guest.name},
            "tolerations": [{"key": GUARD_TAINT, "operator": "Exists"}],
            "restartPolicy": restart_policy,
            "terminationGracePeriodSeconds": 1,
        }
        pod = {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        self.cluster.admin.post("/api/v1/namespaces/default/pods", pod)

    def await_measurement(self, guest, watts):
        """The fake counter's watts must come through the agent, Prometheus and the controller.

        They must last, because the rate of a restarted agent's counter passes through any value.
        """
        until(lambda: self.twin(guest))
        other_at = time.monotonic()

        def has_lasted():
            nonlocal other_at
            measurement = self.twin(guest).get("status", {}).get("powerMeasurement", {})
            if abs(measurement.get("measuredNodePowerW", 0) - watts) > 0.08 * watts:
                other_at = time.monotonic()
            return time.monotonic() - other_at > _RATE_WINDOW

        until(has_lasted)

    def kubectl(self, *arguments):
        return self.cluster.tools.run("kubectl", *arguments)

    def limit(self, guest):
        return int(guest.run(f"cat {_LIMIT_FILE}")) / 1e6

    def node_of(self, profile):
        by_profile = {self.twin(guest)["spec"]["profile"]: guest for guest in self.cluster.guests}
        return by_profile[profile]

    def taints(self, guest):
        return {taint["key"] for taint in self.cluster.node(guest.name)["spec"].get("taints", ())}

    def twin(self, guest):
        return self.get(f"{_JOULIE}/nodetwins/{guest.name}")

    def pod(self, name):
        return self.get(f"/api/v1/namespaces/default/pods/{name}")

    def pods(self, namespace):
        return self.get(f"/api/v1/namespaces/{namespace}/pods")["items"]
