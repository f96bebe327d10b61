"""Checks the BMCs of a cluster's nodes, from the Secrets and Nodes that the controller reads."""

import asyncio
import json
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from joulie.api import labels
from joulie.api.errors import InputError, JoulieError
from joulie.api.hosts import Host, sleep_annotation, sleep_of
from joulie.api.text import quoted
from joulie.control.sleep_record import never_booted
from joulie.controller.sleep.bmcs import Bmcs
from joulie.devices.faults import DeviceError
from joulie.devices.redfish import RedfishClient
from joulie.doctor.bmc import HOW_TO_VERIFY, check_system, check_tls
from joulie.doctor.bmc_report import BmcFinding, Suggestion
from joulie.kube.client import KubeClient
from joulie.kube.resources import HOSTS
from joulie.service.lifecycle import in_background

_BMCS_AT_ONCE = 32
_WAIT_SECONDS = 0.05


class NodeBmcChecker:
    """One run of `joulie bmc check` on a cluster. `kubectl` is how its suggestions begin."""

    def __init__(
        self, client: KubeClient, redfish: RedfishClient, namespace: str, kubectl: Sequence[str]
    ) -> None:
        self._client, self._redfish = client, redfish
        self._namespace, self._kubectl = namespace, kubectl
        self._bmcs = Bmcs(client, namespace, lambda _: None)
        self._slots = asyncio.Semaphore(_BMCS_AT_ONCE)

    async def run(self, names: Sequence[str]) -> list[BmcFinding]:
        """Check these nodes or, if none is named, all that have opted in to sleep."""
        nodes = _chosen(await self._client.list_all(HOSTS), names)
        secrets = self._bmcs.informer
        async with in_background(secrets.run()):
            while not self._bmcs.has_answered:  # noqa: ASYNC110 - a failure sets no event
                await asyncio.sleep(_WAIT_SECONDS)
        if not secrets.synced.is_set():
            raise JoulieError(f"the Secrets in {self._namespace} cannot be read: {secrets.failure}")
        return await asyncio.gather(*map(self._check, nodes))

    async def _check(self, node: Host) -> BmcFinding:
        name = node.metadata.name
        finding, bmc, secret = BmcFinding(name), self._bmcs.of(name), self._bmcs.secret_of(name)
        if isinstance(bmc, DeviceError):
            finding.fail("secret", bmc)
            return finding
        finding.add("secret", "ok", f"{self._namespace}/{secret}")
        async with self._slots:
            await check_tls(finding, bmc)
            if finding.works:
                system_uuid = node.status.node_info.system_uuid
                system = await check_system(finding, self._redfish, bmc, system_uuid)
                if system and system.off and "identity" not in finding.failed:
                    self._explain_off(finding, node)
        if finding.certificate and "certificate" in finding.failed:
            patch = json.dumps({"stringData": {"fingerprint": finding.certificate.fingerprint}})
            words = ["-n", self._namespace, "patch", "secret", secret, "--type=merge", "-p", patch]
            self._suggest(finding, f"{HOW_TO_VERIFY} If they are equal, pin it:", words)
        return finding

    def _explain_off(self, finding: BmcFinding, node: Host) -> None:
        """Fail a machine that is off, where its Node or its record says otherwise."""
        sleep = sleep_of(node, None)
        if sleep.phase == "awake" and node.ready:
            remedy = "check the address, or restart the BMC"
            finding.add("record", "failed", "the Node is Ready, yet its BMC says Off", remedy)
        elif never_booted(sleep, node):
            finding.add(
                "record",
                "failed",
                "it is off, but counts as started since its sleep, so Joulie leaves it off",
                "power it on, unless someone has switched it off on purpose",
            )
            owed = f"{labels.SLEEP_RECORD}={sleep_annotation(replace(sleep, power='off'))}"
            words = ["annotate", "--overwrite", "node", node.metadata.name, owed]
            self._suggest(finding, "If nobody is working on it, have Joulie power it on:", words)

    def _suggest(self, finding: BmcFinding, when: str, words: Sequence[str]) -> None:
        finding.suggestions.append(Suggestion(when, [shlex.join([*self._kubectl, *words])]))


def _chosen(nodes: Sequence[Host], names: Sequence[str]) -> list[Host]:
    if not names:
        opted_in = [n for n in nodes if labels.opts_in_to_sleep(n.metadata.labels)]
        if not opted_in:
            raise InputError(f"no node has the label {labels.SLEEP}=true; name the nodes to check")
        return opted_in
    by_name = {node.metadata.name: node for node in nodes}
    if unknown := [name for name in names if name not in by_name]:
        raise InputError(f"there is no Node {quoted(unknown[0])}; for a BMC's URL, use --address")
    return [by_name[name] for name in dict.fromkeys(names)]
