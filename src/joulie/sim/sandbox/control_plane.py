"""Runs etcd, the Kubernetes control plane and Prometheus on free loopback ports."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from joulie.api import crds
from joulie.api.errors import JoulieError
from joulie.kube.errors import Conflict, KubeError
from joulie.sim.sandbox.admin import Admin
from joulie.sim.sandbox.identities import Identities
from joulie.sim.sandbox.processes import LOOPBACK, Processes, free_port

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_FEATURE_GATES = "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true"
_TOKEN_SECONDS = 365 * 86400
KUBERNETES_SERVICE_IP = "10.96.0.1"


class ControlPlane:
    """A real Kubernetes control plane, run as local processes.

    It keeps `kubeconfig` and `logs/` in its directory, and all else under `state/`. Unless
    `real_kubelets` will join it, nothing taints a node for being silent or not ready.
    """

    def __init__(self, directory: Path, binaries: Path, *, real_kubelets: bool = False) -> None:
        self.binaries = binaries
        self._real_kubelets = real_kubelets
        self.state = directory / "state"
        self.state.mkdir(mode=0o700, parents=True)
        self.processes = Processes(directory)
        self.identities = Identities(self.state / "pki", KUBERNETES_SERVICE_IP)
        self._api_port = free_port()
        self.etcd_url = f"https://{LOOPBACK}:{free_port()}"
        self.server = f"https://{LOOPBACK}:{self._api_port}"
        token = self.identities.admin_token
        self.admin = Admin(self.server, self.identities.client_tls, token)
        self.kubeconfig = self.identities.write_kubeconfig(
            directory / "kubeconfig", self.server, token
        )

    def start_api(self) -> None:
        """Start etcd and kube-apiserver, with Joulie's CRDs and a usable `default` namespace."""
        self.start_etcd()
        self.start_apiserver()
        definitions = crds.definitions() + crds.simulator_definitions()
        for definition in definitions:
            self.admin.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        for spec in (definition["spec"] for definition in definitions):
            self._retry("GET", f"/apis/{spec['group']}/{crds.VERSION}/{spec['names']['plural']}")
        account = {"metadata": {"name": "default"}}
        self._retry("POST", "/api/v1/namespaces/default/serviceaccounts", account)

    def start_etcd(self) -> None:
        """Start etcd, and wait until it is ready."""
        keys = self.identities
        peer_url = f"https://{LOOPBACK}:{free_port()}"
        flags = [
            f"--data-dir={self.state / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        ]
        for side in ("", "peer-"):
            flags += [
                f"--{side}cert-file={keys.cert_file}",
                f"--{side}key-file={keys.key_file}",
                f"--{side}trusted-ca-file={keys.ca_file}",
                f"--{side}client-cert-auth",
            ]
        self.processes.start("etcd", [self.binaries / "etcd", *flags])
        tls = keys.client_tls
        tls.load_cert_chain(keys.cert_file, keys.key_file)
        self.processes.wait_until_ready("etcd", f"{self.etcd_url}/health", tls)

    def start_apiserver(self) -> None:
        """Start kube-apiserver, or start it again on the same port, and wait until it is ready."""
        keys = self.identities
        self._start_component(
            "kube-apiserver",
            self._api_port,
            "/readyz",
            f"--etcd-servers={self.etcd_url}",
            f"--etcd-cafile={keys.ca_file}",
            f"--etcd-certfile={keys.cert_file}",
            f"--etcd-keyfile={keys.key_file}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--token-auth-file={keys.token_file}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={keys.cert_file}",
            f"--service-account-signing-key-file={keys.key_file}",
            "--allow-privileged",
            # With device taints on, the scheduler and the controller manager watch this version.
            "--runtime-config=resource.k8s.io/v1alpha3=true",
            # As where GPU nodes are tainted: a pod that requests a GPU tolerates its taint.
            "--enable-admission-plugins=ExtendedResourceToleration",
            "--shutdown-watch-termination-grace-period=1s",
            *self._kubelet_flags(),
        )

    def _kubelet_flags(self) -> list[str]:
        if not self._real_kubelets:
            return [
                "--authorization-mode=RBAC",
                "--disable-admission-plugins=TaintNodesByCondition",
            ]
        return [
            "--authorization-mode=Node,RBAC",
            f"--kubelet-client-certificate={self.identities.cert_file}",
            f"--kubelet-client-key={self.identities.key_file}",
            # A guest's own address means nothing here. Its ExternalIP is loopback.
            "--kubelet-preferred-address-types=ExternalIP",
        ]

    def start_scheduler(self, extender_url: str = "", **extender: Any) -> None:
        """Start kube-scheduler, with an extender if there is a URL.

        `extender` overrides keys of the extender's configuration.
        """
        stanza = {
            "urlPrefix": extender_url,
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "weight": 1,
            "nodeCacheCapable": True,
            "ignorable": True,
        }
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 1000, "burst": 1000},
            "leaderElection": {"leaderElect": False},
            "extenders": [stanza | extender] if extender_url else [],
        }
        config_file = self.state / "kube-scheduler.json"
        config_file.write_text(json.dumps(config, indent=2))
        self._start_component("kube-scheduler", free_port(), "/readyz", f"--config={config_file}")

    def start_controller_manager(self) -> None:
        """Start kube-controller-manager."""
        self._start_component(
            "kube-controller-manager",
            free_port(),
            "/healthz",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--controllers=*" + ("" if self._real_kubelets else ",-node-lifecycle-controller"),
            f"--root-ca-file={self.identities.ca_file}",
            f"--service-account-private-key-file={self.identities.key_file}",
            # The default is under /usr, and would be created.
            f"--flex-volume-plugin-dir={self.state / 'volume-plugins'}",
        )

    def _start_component(self, name: str, port: int, probe: str, *flags: str) -> None:
        serving = [
            f"--bind-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--tls-cert-file={self.identities.cert_file}",
            f"--tls-private-key-file={self.identities.key_file}",
        ]
        self.processes.start(name, [self.binaries / name, *serving, _FEATURE_GATES, *flags])
        url = f"https://{LOOPBACK}:{port}{probe}"
        self.processes.wait_until_ready(name, url, self.identities.client_tls)

    def start_prometheus(
        self, targets: Mapping[str, str], interval: str = "5s", flags: Sequence[str] = ()
    ) -> str:
        """Start Prometheus with a `host:port[/path]` to scrape for each job, and return its URL."""
        jobs = []
        for job, target in targets.items():
            address, _, path = target.partition("/")
            own = {"job_name": job, "honor_labels": True, "metrics_path": f"/{path or 'metrics'}"}
            jobs.append(own | {"static_configs": [{"targets": [address]}]})
        config_file = self.state / "prometheus.json"
        config = {"global": {"scrape_interval": interval}, "scrape_configs": jobs}
        config_file.write_text(json.dumps(config, indent=2))
        address = f"{LOOPBACK}:{free_port()}"
        flags = [
            *flags,
            f"--config.file={config_file}",
            f"--storage.tsdb.path={self.state / 'prometheus'}",
            f"--web.listen-address={address}",
        ]
        self.processes.start("prometheus", [self.binaries / "prometheus", *flags])
        self.processes.wait_until_ready("prometheus", f"http://{address}/-/ready")
        return f"http://{address}"

    def add_account(self, name: str, rules: Sequence[Mapping[str, Any]]) -> Path:
        """Create or update a service account with these RBAC rules, and return its kubeconfig."""
        metadata = {"metadata": {"name": name}}
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        self._retry("POST", accounts, metadata)
        self._retry("PUT", f"{_RBAC}/clusterroles/{name}", metadata | {"rules": rules})
        self._retry("POST", f"{_RBAC}/clusterrolebindings", metadata | binding)
        grant = self.admin.post(
            f"{accounts}/{name}/token", {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
        )
        path = self.state / f"{name}.kubeconfig"
        return self.identities.write_kubeconfig(path, self.server, grant["status"]["token"])

    def _retry(self, method: str, path: str, body: object = None) -> None:
        """Repeat a request until it succeeds: a new server is slow to serve CRDs and namespaces."""
        deadline = time.monotonic() + 60
        while True:
            try:
                with suppress(Conflict):
                    self.admin.request(method, path, body)
                return
            except KubeError as exc:
                if time.monotonic() > deadline:
                    raise JoulieError(f"the API server did not settle: {exc}") from exc
            time.sleep(0.1)
