"""The sandbox's control plane on loopback, joined by two guests with real kubelets.

There are two because the controller's own node never sleeps. Each guest's network holds the
Service range, so pods reach the API server at its usual address without kube-proxy.
"""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from joulie.sim.sandbox.control_plane import KUBERNETES_SERVICE_IP, ControlPlane
from joulie.sim.sandbox.processes import LOOPBACK
from tests.e2e import commands, guest
from tests.e2e.bmc import GuestBmc
from tests.support.helm import Helm
from tests.support.waiting import eventually

PROMETHEUS = "10.96.0.11:9090"
BMC = "10.96.0.12:443"


class RealCluster:
    def __init__(self, directory, binaries):
        self.directory = directory
        self.plane = ControlPlane(directory, binaries, real_kubelets=True)
        self.admin = self.plane.admin
        self.tools = Helm(self.plane, directory)
        self.guests = [guest.Guest(name, directory) for name in ("infra", "worker")]
        self.infra, self.worker = self.guests
        self.bmc = GuestBmc(self.worker)
        self.root = directory / "root"

    def start(self):
        """Start the control plane and the guests, from the file system laid out in `root`."""
        plane = self.plane
        with plane.identities.token_file.open("a") as tokens:
            for each in self.guests:
                tokens.write(f"{each.token},system:node:{each.name},{each.uuid},system:nodes\n")
                each.configure_kubelet(
                    self.root, plane.identities, f"https://{KUBERNETES_SERVICE_IP}"
                )
        disk = self.directory / "disk.img"
        commands.run(self.directory, "mke2fs", "-t", "ext4", "-d", self.root, disk, "8G")

        plane.start_etcd()
        plane.start_apiserver()  # without the CRDs, which are Helm's to install
        plane.start_controller_manager()
        plane.start_scheduler()
        agents = {g.name: f"{LOOPBACK}:{g.ports[guest.AGENT_PORT]}" for g in self.guests}
        self.prometheus = plane.start_prometheus(agents, interval="15s")
        servers = {
            f"{KUBERNETES_SERVICE_IP}:443": urlsplit(plane.server).port,
            PROMETHEUS: urlsplit(self.prometheus).port,
            BMC: self.bmc.server_port,
        }
        for each in self.guests:
            self._create_node(each)
            each.start(plane.processes, self.root, disk, servers)
        for each in self.guests:
            eventually(lambda name=each.name: self.is_ready(name), guest.PATIENCE)

    def import_images(self):
        """The worker gets no full image, so whatever runs there runs from the node image."""
        script = "for name in {}; do ctr -n k8s.io images import /images/$name.tar; done"
        pool = ThreadPoolExecutor()
        imports = [
            pool.submit(self.infra.run, script.format("busybox node full")),
            pool.submit(self.worker.run, script.format("busybox node")),
        ]
        pool.shutdown(wait=False)  # an interrupt must not wait for them
        for each in imports:
            each.result()

    def connect_scheduler(self, **extender):
        """Restart kube-scheduler, with the extender on `infra` if its stanza is given."""
        url = f"http://{LOOPBACK}:{self.infra.ports[guest.EXTENDER_PORT]}" if extender else ""
        extender.pop("urlPrefix", None)
        self.plane.processes.stop("kube-scheduler")
        self.plane.start_scheduler(url, **extender)

    def save_state(self):
        """Add the cluster's objects, and the guests' own logs, to the logs."""
        logs = self.directory / "logs"
        kinds = "nodes,pods,jobs,events,nodetwins,nodehardwares,powerbudgets"
        objects = self.tools.attempt("kubectl", "get", kinds, "--all-namespaces", "--output=yaml")
        (logs / "objects.yaml").write_text(objects.stdout)
        script = "tail -n 200 /var/log/pods/*/*/*.log || true; journalctl --lines 500"
        for each in self.guests:
            if each.is_on:
                (logs / f"{each.name}-inside.log").write_text(each.run(script))

    def node(self, name):
        return self.admin.get(f"/api/v1/nodes/{name}")

    def is_ready(self, name):
        return is_true(self.node(name), "Ready")

    def _create_node(self, each):
        addresses = [
            {"type": "InternalIP", "address": guest.ADDRESS},
            {"type": "ExternalIP", "address": LOOPBACK},  # where the API server calls the kubelet
        ]
        node = {"metadata": {"name": each.name}, "status": {"addresses": addresses}}
        self.admin.post("/api/v1/nodes", node)


def is_true(resource, condition):
    conditions = resource["status"].get("conditions", ())
    return any(each["type"] == condition and each["status"] == "True" for each in conditions)
