"""A qemu guest that runs a real kubelet and containerd, and the disk that it boots from."""

import base64
import json
import secrets
import shutil
import socket
import threading
import time
import uuid
from pathlib import Path

from joulie.sim.sandbox.processes import LOOPBACK, free_port
from tests.e2e import commands, debian
from tests.support.waiting import eventually

ADDRESS = "10.96.0.15"  # of every guest, since each has a network of its own
AGENT_PORT, EXTENDER_PORT = 8080, 9876
PATIENCE = 900  # seconds; an emulated CPU is some 20 times slower
_KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 mitigations=off"
_UNITS = ("systemd-networkd", "powercap", "kubelet")


def unpack_root(root, kubelet):
    """Lay out the guests' file system in a directory."""
    root.mkdir()
    commands.run(root.parent, "tar", "-xf", debian.tarball(root.parent, debian.GUEST), "-C", root)
    shutil.copytree(Path(__file__).with_name("rootfs"), root, dirs_exist_ok=True)
    shutil.copy(kubelet, root / "usr/local/bin")
    (root / "etc/hostname").unlink()  # the kernel's command line names the guest
    (root / "etc/resolv.conf").write_text("")
    wants = root / "etc/systemd/system/multi-user.target.wants"
    for unit in _UNITS:
        (wants / f"{unit}.service").symlink_to(f"../{unit}.service")


class Guest:
    """One virtual machine. It writes to a scratch copy of the disk, which outlasts a power-off."""

    def __init__(self, name, directory):
        self.name = name
        self.uuid = str(uuid.uuid4())
        self.token = secrets.token_urlsafe()
        self.kubelet_port = free_port()
        # Each port of the guest that the host calls, with the loopback port that leads to it.
        self.ports = {port: free_port() for port in (AGENT_PORT, EXTENDER_PORT)}
        self.ports[self.kubelet_port] = self.kubelet_port  # the Node publishes this number
        self._monitor = directory / f"{name}.qmp"
        self._agent = directory / f"{name}.qga"
        self._one_caller = threading.Lock()

    def configure_kubelet(self, root, identities, server):
        directory = root / "etc/kubernetes"
        directory.mkdir(exist_ok=True)
        shutil.copy(identities.ca_file, directory)
        identities.write_kubeconfig(directory / f"{self.name}.kubeconfig", server, self.token)
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "port": self.kubelet_port,
            "cgroupDriver": "systemd",
            "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
            "authorization": {"mode": "AlwaysAllow"},
            "runtimeRequestTimeout": "10m",
        }
        (directory / f"{self.name}.json").write_text(json.dumps(config))

    def start(self, processes, root, disk, servers):
        """Power on. The guest reaches nothing but `servers`: loopback ports, by its own address."""
        network = ["user", "restrict=on", "ipv6=off", "net=10.96.0.0/24", "model=virtio-net-pci"]
        network += [f"hostfwd=tcp:{LOOPBACK}:{out}-:{own}" for own, out in self.ports.items()]
        network += [
            f"guestfwd=tcp:{address}-cmd:socat STDIO TCP:{LOOPBACK}:{port}"
            for address, port in servers.items()
        ]
        [kernel], [initrd] = root.glob("boot/vmlinuz-*"), root.glob("boot/initrd.img-*")
        options = {
            "-accel": "tcg",
            "-machine": "q35",
            "-cpu": "Westmere",  # the oldest that numpy's wheels run on, and so the cheapest
            "-smp": "2",
            "-m": "3G",
            "-uuid": self.uuid,
            "-kernel": kernel,
            "-initrd": initrd,
            "-append": f"{_KERNEL_OPTIONS} systemd.hostname={self.name}",
            "-drive": f"file={disk},format=raw,if=virtio,snapshot=on",
            "-nic": ",".join(network),
            "-display": "none",
            "-serial": "stdio",
            "-qmp": f"unix:{self._monitor},server=on,wait=off",
            "-chardev": f"socket,id=agent,path={self._agent},server=on,wait=off",
        }
        command = ["qemu-system-x86_64", "-nodefaults", "-no-shutdown"]
        command += [word for option in options.items() for word in option]
        command += ["-device", "virtio-serial", "-device", "virtio-rng-pci"]
        command += ["-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"]
        processes.start(self.name, command)

    @property
    def is_on(self):
        return self._monitor_command("query-status")["status"] != "shutdown"

    def press_power_button(self):
        self._monitor_command("system_powerdown")

    def power_on(self):
        if not self.is_on:
            self._monitor_command("system_reset")
            eventually(lambda: self._monitor_command("query-status")["status"] != "shutdown")
            self._monitor_command("cont")

    def run(self, script):
        """Run a shell script in the guest, and return its output."""
        eventually(lambda: self._agent_command("guest-ping", timeout=5) == {}, PATIENCE)
        arguments = {"path": "/bin/sh", "arg": ["-ec", script], "capture-output": True}
        process = self._agent_command("guest-exec", arguments)
        while not (status := self._agent_command("guest-exec-status", process))["exited"]:
            time.sleep(0.5)
        out, errors = (
            base64.b64decode(status.get(f"{s}-data", "")).decode() for s in ("out", "err")
        )
        assert status.get("exitcode") == 0, f"{self.name}: {script}: {errors}"
        return out.strip()

    def _monitor_command(self, name):
        with self._one_caller:
            return _exchange(self._monitor, [("qmp_capabilities", {}), (name, {})], PATIENCE)

    def _agent_command(self, name, arguments=None, timeout=PATIENCE):
        return _exchange(self._agent, [(name, arguments or {})], timeout)


def _exchange(path, commands, timeout):
    """Send commands in qemu's JSON protocol, and return the result of the last."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(str(path))
        lines = connection.makefile("rb")
        for name, arguments in commands:
            request = {"execute": name, "arguments": arguments, "id": secrets.token_hex(4)}
            connection.sendall(json.dumps(request).encode() + b"\n")
            # Events and late answers to earlier callers come on the same line.
            answer = next(a for a in map(json.loads, lines) if a.get("id") == request["id"])
            assert "error" not in answer, f"{name}: {answer['error']}"
    return answer["return"]
