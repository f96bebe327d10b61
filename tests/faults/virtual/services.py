"""Joulie's controller and agents, as processes that can be stopped and started again.

The controller is the whole of `serve`. An agent has its own loops, view, journal and reports, and
replay's model in the place of the drivers. Each start builds everything anew.
"""

import contextvars
import logging
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from unittest import mock

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from joulie.agent import metrics as agent_metrics
from joulie.agent.journal import SavedSetting
from joulie.agent.node import AgentContext, NodeAgent
from joulie.agent.status import StatusWriter
from joulie.agent.view import ClusterView
from joulie.api.twin import ControlResult, TwinSpec
from joulie.controller import main
from joulie.devices.faults import Blocked, DeviceError
from joulie.service.lifecycle import in_background
from joulie.sim.replay.agents import SimulatedAgent
from joulie.sim.replay.settings import Installation
from joulie.sim.world.sleep import PowerState
from tests.faults.virtual.channels import Channel
from tests.faults.virtual.servers import RATE_WINDOW_S, Bmcs, Meters
from tests.faults.virtual.world import CONTROLLER

DISK_FULL = "disk full"
SLEEP_RECHECK_S, SLEEP_TIMEOUT_S = 10, 90
VARIABLES = {
    "POLICY_TYPE": "adaptive",
    "GOVERNOR_CONTROL": "all",
    "GOVERNOR_WRITES": "true",
    "RECONCILE_INTERVAL": "15s",
    "NODE_POWER_SCOPE": "host",
    "PROMETHEUS_RATE_WINDOW": f"{RATE_WINDOW_S}s",
    "ADAPTIVE_POOL_HOLD": "20s",
    "ADAPTIVE_SPREAD_NODES": "2",
    "ADAPTIVE_STANDBY": "true",
    "ADAPTIVE_SLEEP": "true",
    "SLEEP_AFTER": "15s",
    "SLEEP_RECHECK": f"{SLEEP_RECHECK_S}s",
    "SLEEP_TIMEOUT": f"{SLEEP_TIMEOUT_S}s",
    "SLEEP_SPARE": "0",
    "SLEEP_HOLD_PER_POD": "5s",
    "SLEEP_MAX_CYCLES_PER_DAY": "1000",
    "SLEEP_MAX_PCT_PER_MINUTE": "100",
    "WAKE_MAX_PCT_PER_MINUTE": "100",
    "ADAPTIVE_CONSOLIDATE": "true",
    "CONSOLIDATE_MAX_NODES": "2",
    "CONSOLIDATE_MAX_MOVES_PER_DAY": "1000%",
    "CONSOLIDATE_TIMEOUT": "2m",
    "DEMAND_RESPONSE_SUSPEND_JOBS": "true",
    "DEFERRAL": "true",
    "ENERGY_CURRENCY": "EUR",
    "ENERGY_PRICE": "0.3",
    "ENERGY_TARIFF": '[{"start": "00:00", "end": "06:00", "price": 0.1}]',
    "ENERGY_STORE_INTERVAL": "30s",
}
_running = contextvars.ContextVar("running")  # the process that a task belongs to, and its channel


@cache
def _installation():
    return Installation.of(VARIABLES)


class Process:
    """A service that runs until it is stopped. `on_crash` hears why one has ended by itself."""

    def __init__(self, world, cluster, party, on_crash):
        self.party, self.skew, self.starts = party, 0.0, 0
        self.channel = self.task = None
        self._world, self._cluster, self._on_crash = world, cluster, on_crash
        self._next_start = None

    @property
    def is_running(self):
        return self.channel is not None and not self.channel.is_dead

    def start(self):
        self.kill()
        self.starts += 1
        self.channel = Channel(self._world, self._cluster, self.party, lambda: self.skew)
        self._world.note(f"{self.party} starts")
        self.task = self._world.loop.create_task(self._run(self.channel))

    def start_after(self, seconds):
        self._next_start = self._world.loop.call_later(seconds, self.start)

    def kill(self):
        if self._next_start:
            self._next_start.cancel()
        if self.is_running:
            self.channel.is_dead = True
            self.task.cancel()

    def terminate(self):
        self.task.cancel()

    async def _run(self, channel):
        _running.set((self, channel))
        try:
            await self._serve(channel)
        except Exception as exc:  # noqa: BLE001 (the checker reports it)
            self._on_crash(self.party, exc)
        finally:
            channel.is_dead = True


class Controller(Process):
    def __init__(self, world, cluster, on_crash):
        super().__init__(world, cluster, CONTROLLER, on_crash)

    async def _serve(self, channel):
        await main.serve(_installation().controller, {})


class Agent(Process):
    def __init__(self, world, cluster, server, on_crash):
        super().__init__(world, cluster, server.name, on_crash)
        self._server, self._file, self._agent = server, _JournalFile(world, server.name), None
        self._metrics = agent_metrics.Metrics(CollectorRegistry())
        server.on_power.append(self._power_changed)

    def terminate(self):
        if self._agent:
            self._agent.stop()

    def _power_changed(self, server):
        if server.state is PowerState.STOPPING:
            if self._next_start:
                self._next_start.cancel()
            self.terminate()
            return
        self.kill()
        if server.state is PowerState.ON:
            self.start_after(self._world.chance.uniform(1, 5))

    async def _serve(self, channel):
        settings, name = _installation().agent, self.party
        parts = ("cpu", "gpu", "gpu_governor") if self._server.machine.gpu_count else ("cpu",)

        def controls(journal, _):
            return [_Control(p, self._world, self._cluster, self._server, journal) for p in parts]

        def changed(_):
            if not channel.is_dead:
                agent.handle_change()

        view = ClusterView(channel, name, settings.spec_read_timeout, changed)
        context = AgentContext(settings, channel, view, self._metrics)
        boot_id = f"boot-{self._server.boots}"
        self._agent = agent = NodeAgent(name, context, "node", self._file, controls, boot_id)
        async with in_background(view.run()):
            await agent.run()


class _JournalFile:
    """The journal's copy on a node's disk, which outlasts the agent and the boot."""

    def __init__(self, world, node):
        self._world, self._node = world, node
        self._record, self._is_marked_stale = None, False

    def load(self):
        return self._record

    def save(self, record):
        if record == self._record or _running.get()[1].is_dead:
            return
        fault = self._world.armed(self._node, (DISK_FULL,))
        self._is_marked_stale = bool(fault)
        if fault:
            self._world.strike(fault)
            raise Blocked("cannot write the journal: No space left on device")
        self._record = record

    def may_be_stale(self):
        return self._is_marked_stale or bool(self._world.armed(self._node, (DISK_FULL,)))


class _Control:
    """One of an agent's controls. Replay's agent works out the limits, with this as its fleet."""

    def __init__(self, name, world, cluster, server, journal):
        self.name, self.machines, self.nodes = name, [server.machine], [server.node]
        self._world, self._cluster, self._server, self._journal = world, cluster, server, journal
        self._model = SimulatedAgent(self, 0, _installation().agent)
        self._shown_boot, self._held, self._wanted, self._holders = "", None, None, {}

    @property
    def now(self):
        return self._world.now

    def limit(self, _row, socket_watts, gpu_watts, _cpu_clock, gpu_clocks):
        node = self._server.node
        values, most = {
            "cpu": ([socket_watts], node.socket.tdp_watts),
            "gpu": (gpu_watts, node.gpu.max_cap_watts),
            "gpu_governor": (gpu_clocks, 1.0),
        }[self.name]
        self._wanted = [value if value and value < most else None for value in values]

    def recover(self, stored):
        """The journal is all that it goes on from."""

    async def discover(self, node):
        self._shown_boot = node.status.node_info.boot_id
        holders = {p.key: p.task.gpus for p in self._cluster.pods_on(self._server) if p.task}
        for key in self._holders | holders:
            self._model.set_cards(key, holders.get(key, ()))
        self._holders = holders

    async def enforce(self, desired):
        model, server, key = self._model, self._server, f"{self.name}/limit"
        model.ceiling = desired.ceiling
        model.follow(desired.spec or TwinSpec(server.name, "performance"))
        wanted, held = self._wanted, getattr(self._part(), "ceiling", None)
        if any(wanted):
            entry = SavedSetting("0", (str(wanted),), f"boot-{server.boots}")
            try:
                await self._journal.record({key: entry})
            except DeviceError as exc:
                self._held = None
                return ControlResult("host", "error", str(exc))
        self._write(wanted)
        if not any(wanted):
            self._journal.forget([key])
        self._held = held
        return getattr(model.report, self.name)

    def describe(self, status):
        part = self._part()
        return replace(status, **{self.name: replace(part, ceiling=self._held)}) if part else status

    def _part(self):
        return getattr(self._model.hardware(self._shown_boot).status, self.name, None)

    def _write(self, wanted):
        node = self._server.node
        cpu, gpus, clocks = before = node.cpu_caps[0], node.gpu_caps[:], node.gpu_clock_limits[:]
        if self.name == "cpu":
            cpu = wanted[0] or node.socket.tdp_watts
        elif self.name == "gpu":
            gpus = [watts or node.gpu.max_cap_watts for watts in wanted]
        else:
            clocks = [clock or 1.0 for clock in wanted]
        if (cpu, gpus, clocks) != before and not _running.get()[1].is_dead:
            self._server.change(node.set_limits, cpu, gpus, 1.0, clocks)
            self._world.note(f"{self._server.name} sets {self.name} to {wanted}")


class _TraceHandler(logging.Handler):
    def __init__(self, world, on_crash):
        super().__init__()
        self._world, self._on_crash = world, on_crash

    def emit(self, record):
        process, channel = _running.get()
        if record.exc_info:
            self._on_crash(process.party, record.exc_info[1])
        # The power model logs once in a process, so its line would depend on earlier episodes.
        elif not channel.is_dead and record.name != "joulie.control.power_model":
            about = getattr(record, "node", "") or getattr(record, "job", "")
            self._world.note(f"{process.party} logs [{about}] {record.getMessage()}")


@contextmanager
def installed(world, cluster, on_crash):
    """Within the block, the services reach the episode, and no network, clock or other chance."""

    def channel():
        return _running.get()[1]

    async def no_credentials(_):
        return None

    steady = SimpleNamespace(monotonic=world.loop.time)
    stand_ins = {
        "controller.main.find_credentials": no_credentials,
        "controller.main.KubeClient": lambda *_: nullcontext(channel()),
        "controller.main.Clock": lambda: channel().clock,
        "controller.main.aiohttp": SimpleNamespace(ClientSession=nullcontext),
        "controller.main.listening": lambda *_: nullcontext(),
        "controller.main.choose_source": lambda *_: Meters(world, cluster.servers),
        "controller.main.RedfishClient": lambda _: Bmcs(world, cluster.servers, channel()),
        "controller.budgets.controller.secrets": SimpleNamespace(
            token_hex=lambda _: f"term{_running.get()[0].starts}"
        ),
        "agent.node.StatusWriter": lambda *args: StatusWriter(*args, channel().clock.now),
        "agent.view.time": steady,
        "kube.informer.time": steady,
        "kube.informer.random": world.chance,
    }
    log, handlers = logging.getLogger("joulie"), [_TraceHandler(world, on_crash)]
    with ExitStack() as stack:
        for target, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(f"joulie.{target}", stand_in))
        stack.enter_context(mock.patch.multiple(log, handlers=handlers, propagate=False))
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        yield
