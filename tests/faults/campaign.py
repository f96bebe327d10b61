"""Runs bursts of overlapping faults under a workload, while the checker watches."""

import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException

from joulie.control.policies.adaptive.scorer import RECOMMENDED_WEIGHT
from joulie.kube.errors import KubeError
from tests.faults import faults, fleet, truth
from tests.faults.checker import Checker
from tests.faults.clocks import Clocks
from tests.faults.convergence import not_as_found, out_of_place
from tests.faults.deadlines import API, PROMISED_SECONDS
from tests.faults.findings import Findings
from tests.faults.lab import open_lab
from tests.faults.memory import PARTS, Memory
from tests.faults.people import People
from tests.faults.pods import WAIT_IN_DEADLINES
from tests.faults.relay import BmcHandler, PrometheusHandler, Relay
from tests.faults.workload import Workload
from tests.support.waiting import eventually

_MOST_FAILURES = 10
_BURST = (2, 6)
# A fault of these can lose a shutdown after it was recorded. The node then waits for SLEEP_TIMEOUT.
_SHUTDOWN_PATH = API | {"controller", "bmc", "simulator"}
# Lower than the default, and not Joulie's: the release must leave it there.
_OWN_LIMIT = ("web-0", "sys/class/powercap/intel-rapl:0/constraint_0_power_limit_uw", "150000000")


@contextmanager
def open_campaign(directory, seed, say, deadline=PROMISED_SECONDS, settings=()):
    (spec, profiles), clocks = fleet.write_machines(directory), Clocks(directory / "clocks")
    with Relay(PrometheusHandler).serving() as prometheus, Relay(BmcHandler).serving() as bmcs:
        variables = fleet.SETTINGS | dict(settings) | clocks.variables
        variables["PROMETHEUS_ADDRESS"] = f"http://{prometheus.address}"
        with open_lab(directory, spec, variables, profiles, RECOMMENDED_WEIGHT) as lab:
            prometheus.upstream = lab.endpoints["prometheus"]
            bmcs.upstream = lab.variable("simulator", "SIM_REDFISH_ADDR")
            bmcs.identities = lab.plane.identities
            campaign = Campaign(People(lab, prometheus, bmcs, clocks), seed, say, deadline)
            with campaign.under_way():
                yield campaign


class Campaign:
    def __init__(self, people, seed, say, deadline):
        self.people, self.lab = people, people.lab
        self.done = Counter()
        self.failures = []
        self.convergence = []
        self.memory = None
        self._rng, self._work_rng = random.Random(seed), random.Random(f"work {seed}")
        self._say, self._deadline = say, deadline
        self._failed_at = {}
        self._booting = frozenset()  # nodes whose agents have not been ready since a shutdown
        self._over, self._released = threading.Event(), threading.Event()
        self._working = threading.Lock()

        node, path, microwatts = _OWN_LIMIT
        (self.lab.tree(node) / path).write_text(microwatts)
        eventually(lambda: int(microwatts) / 1e6 in truth.socket_limits(self._machines()[node]))
        self._settings = {name: truth.read_settings(self.lab.tree(name)) for name in fleet.NODES}
        self.findings = Findings(self.fail, self.say, deadline)
        self.checker = Checker(self._machines(), self.findings)
        self._objects, self._moment, self._tick = truth.read_objects(people), None, None

    def say(self, text):
        self._say(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}")

    def fail(self, promise, subject, detail):
        """One that goes on is a single failure."""
        now, last = time.monotonic(), self._failed_at.get((promise, subject))
        self._failed_at[promise, subject] = now
        if last is None or now - last > PROMISED_SECONDS:
            self.failures.append(f"{promise}: {subject}: {detail}")
            self.say(f"FAILED at a load average of {os.getloadavg()[0]:.0f}: {self.failures[-1]}")

    @contextmanager
    def under_way(self):
        for node in fleet.GUARDED:
            self.lab.add_guard(node, fleet.GUARD_CONFIG, self.people.clocks.variables)
        self.people.hand_over()
        self._workload = Workload(self.people, self._work_rng, self.findings.counts)
        chores = {
            self._look: 0.1,
            self._read_objects: 0.4,
            self._follow_boots: 0.2,
            self._work: 1.0,
        }
        with ThreadPoolExecutor(len(chores)) as pool:
            running = [pool.submit(self._repeat, *chore) for chore in chores.items()]
            try:
                yield
            finally:
                self._over.set()
            for chore in running:
                chore.result()

    def run(self, count):
        kinds = faults.kinds(self.lab.parts, spare_services=False)
        while self.done.total() < count and len(self.failures) < _MOST_FAILURES:
            self.burst(self._draw(kinds))

    def soak(self, seconds):
        """Goes on with every fault but a kill of a service, which would hide its growth."""
        kinds = faults.kinds(self.lab.parts, spare_services=True)
        self.memory = Memory({part: self.lab.process(part) for part in PARTS})
        until = time.monotonic() + seconds
        while time.monotonic() < until and len(self.failures) < _MOST_FAILURES:
            self.burst(self._draw(kinds))
        for part, mib in self.memory.growing().items():
            self.fail("memory", part, f"grew by {mib:.1f} MiB")

    def burst_of(self, *chosen):
        """Of (name, target)."""
        kinds = faults.kinds(self.lab.parts, spare_services=False)
        return self.burst([(name, kinds[name], target) for name, target in chosen])

    def burst(self, drawn):
        """Gives whether the cluster converged after it."""
        with ThreadPoolExecutor(len(drawn)) as pool:
            runs = [pool.submit(self._inflict, *each, self._rng.random()) for each in drawn]
        self.done.update(name for (name, *_), run in zip(drawn, runs, strict=True) if run.result())
        if any(kind.fault is faults.kill and target in API for _, kind, target in drawn):
            self._restart_scheduler()
        may_be_lost = any(target in _SHUTDOWN_PATH for *_, target in drawn)
        return self.converge(self.people.pending_shutdowns() if may_be_lost else ())

    def converge(self, shutdowns=()):
        began, left = truth.now(), None
        while truth.now() - began < WAIT_IN_DEADLINES * self._deadline:
            time.sleep(0.2)
            self._restart_crashed()
            if shutdowns and truth.now() - began > self._deadline:
                for name, record in shutdowns & self.people.pending_shutdowns():
                    self.say(f"the shutdown of {name} was lost; skipping SLEEP_TIMEOUT")
                    self.people.skip_sleep_timeout(name, record)
                shutdowns = ()
            if (moment := self._moment) is None or moment.objects.asked_at < began:
                continue
            wrong = set(out_of_place(moment, self.checker))
            last, left = left, wrong if left is None else left & wrong
            if not left and last != left:
                self.convergence.append(took := truth.now() - began)
                self.say(f"converged in {took:.1f} s; last to go: {sorted(last or ())}")
            # So that the next burst finds no deadline open, which it could pause.
            if not left and not self.checker.excused:
                return True
        self.fail("convergence", "cluster", f"{sorted(left or self.checker.excused)}")
        for name, pod in self._objects.pods.items():
            where = pod["spec"].get("nodeName") or pod["status"].get("conditions")
            self.say(f"  {name} {pod['spec']['containers'][0]['resources']['requests']}: {where}")
        return False

    def release(self):
        with self._working:  # a Job that is created held after the release would stay so
            self._released.set()
        command = [
            sys.executable,
            "-m",
            "joulie",
            "release",
            "--kubeconfig",
            self.lab.plane.kubeconfig,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        self.say(f"joulie release: {' '.join(done.stdout.split())}")
        if done.returncode:
            self.fail("release", "command", done.stderr)
        with suppress(AssertionError):
            eventually(lambda: not [*not_as_found(self.people, self._settings)], 3 * self._deadline)
        for difference in not_as_found(self.people, self._settings):
            self.fail("release", difference, "not as found")
        for part in self.lab.parts:
            log = self.lab.plane.processes.log_file(part)
            if "Traceback" in log.read_text(errors="replace"):
                self.fail("traceback", part, f"see logs/{log.name}")

    def _draw(self, kinds):
        weights = [kind.weight for kind in kinds.values()]
        names = self._rng.choices(list(kinds), weights, k=self._rng.randint(*_BURST))
        by_target = {self._rng.choice(kinds[name].targets): name for name in names}
        return [(name, kinds[name], target) for target, name in by_target.items()]

    def _inflict(self, name, kind, target, seed):
        rng = random.Random(seed)
        time.sleep(rng.uniform(0, 3))
        seconds = rng.uniform(*kind.seconds)
        try:
            for how in kind.fault(self.people, target, rng):
                self.say(f"{name}: {target}, {seconds:.1f} s{f' ({how})' if how else ''}")
                time.sleep(seconds)
        except faults.NoOccasion:
            return False
        return True

    def _restart_scheduler(self):
        """Once the API server has restarted, it can back off for two minutes and see no pod."""
        with self.people.hindering("kube-scheduler"):
            self.lab.kill("kube-scheduler")
            self.lab.start("kube-scheduler")

    def _restart_crashed(self):
        for part in self.lab.parts:
            if not self.lab.is_running(part):
                # Kubernetes' own parts may give up when they start without an API server.
                if not part.startswith("kube-"):
                    self.fail("crash", part, "it ended by itself")
                with self.people.hindering(part):
                    self.lab.start(part)

    def _repeat(self, chore, pause):
        try:
            while not self._over.wait(pause):
                chore()
        except Exception as exc:
            self.fail("campaign", chore.__name__, repr(exc))
            raise

    def _machines(self):
        return {machine.name: machine for machine in self.lab.snapshot().nodes}

    def _look(self):
        machines, cards, people = {}, {}, self.people
        with suppress(OSError):
            snapshot = self.lab.snapshot(timeout=1)
            if snapshot.time != self._tick:
                cards = self.lab.cards(timeout=1)
                self._tick, machines = snapshot.time, {each.name: each for each in snapshot.nodes}
        # Read after the hardware, so that they cover whatever it shows.
        terms, hindrances = people.terms(), self._hindrances()
        ahead = people.clocks.ahead.get("controller", 0)
        moment = truth.Moment(truth.now(), machines, cards, self._objects, terms, hindrances, ahead)
        if self._released.is_set():
            self.checker.check_foreign_marks(moment.objects)
        else:
            self.checker.look(moment)
        if machines:
            self._moment = moment

    def _hindrances(self):
        """A full disk hinders only the first change to a device, whose original it cannot take."""
        found, inflicted = self.checker.as_found, self.people.hindrances()
        machines = self._moment.machines if self._moment else found
        full = (node for node in fleet.NODES if f"disk-{node}" in inflicted)
        unstored = (n for n in full if truth.has_untouched_device(machines[n], found[n]))
        booting = (f"boot-{node}" for node in self._booting if machines[node].power_state != "Off")
        return inflicted | {*booting, *(f"journal-{node}" for node in unstored)}

    def _follow_boots(self):
        machines = self._moment.machines.values() if self._moment else ()
        down = {machine.name for machine in machines if machine.power_state != "On"}
        starting = {node for node in self._booting - down if not self.lab.is_up(f"agent-{node}")}
        self._booting = frozenset(down | starting)

    def _read_objects(self):
        with suppress(KubeError, HTTPException):
            self._objects = truth.read_objects(self.people)

    def _work(self):
        if self.memory:
            self.memory.sample()
        self.people.mark(self._work_rng.choice(fleet.NODES))
        with self._working:
            if not self._released.is_set():
                self._workload.step()
