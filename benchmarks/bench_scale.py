"""The controller with everything on: `adaptive`, sleep and a budget for each rack, at scale.

One controller rolls the fleet out, and is measured at rest, on pod events, while a tenth of the
nodes fall asleep and while every budget is cut. A second one then starts on a quarter of a core.

Each node has a BMC and a `ca.crt` of its own, and readings change with every scrape. About a third
of the pods have spread or anti-affinity rules. None has a volume or a DRA claim, which would add
memory. Stand-ins for the agents confirm each ceiling at once, and BMCs shut down at once. The
quarter of a core is imitated by stopping the process for most of each 100 ms. The API server needs
8 GB, and a run takes about 12 minutes.
"""

import argparse
import asyncio
import statistics
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from threading import Event, Thread

from benchmarks import fleet, stand_ins, workloads
from benchmarks.bench_controller import (
    PASS_CPU,
    Exporter,
    cpu_of_a_scrape,
    cpu_seconds,
    observe,
    samples,
    server_metrics,
    start,
    wait_for_rollout,
)
from benchmarks.cpu_limit import cpu_limit
from benchmarks.report import Scoreboard
from benchmarks.workloads import Shape
from joulie.api import labels
from joulie.api.core import Object
from joulie.api.times import parse_time
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.resources import POWER_BUDGETS
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.controller.harness import web_server
from tests.support.cluster import BUDGETS, LEASES, NODES, PODS, Cluster, Service, http_get
from tests.support.waiting import eventually

SETTINGS = {
    "ADAPTIVE_SLEEP": "true",
    "ADAPTIVE_STANDBY": "true",
    # Shorter than the defaults, so that the run need not wait for them.
    "RECONCILE_INTERVAL": "20s",
    "SLEEP_AFTER": "0s",
    "SLEEP_RECHECK": "5s",
    "SLEEP_MAX_PCT_PER_MINUTE": "10",
}
SLEEPING, EMPTIED = 0.1, 0.12  # of the nodes; spare room may keep some empty ones awake
HOST_WATTS = 500
FIRST_LIMIT, CUT_LIMIT = 0.95, 0.95 * 0.75  # of what a rack can draw
EVENTS_OF_A_KIND = 7
SCRAPE_SECONDS = 30
PATIENCE, SLEEP_PATIENCE = 1200, 420


@dataclass
class Site:
    """The cluster, and the machines that stand behind its nodes."""

    cluster: Cluster
    nodes: int
    prometheus: str
    agents: stand_ins.Agents
    off: set[str]
    last_pods: list[str]  # each is all that keeps its node awake

    @property
    def racks(self):
        size, indices = fleet.NODES_PER_RACK, range(self.nodes)
        return {f"rack-{i // size}": indices[i : i + size] for i in indices[::size]}

    def start_controller(self, name, **options):
        return start(self.cluster, self.prometheus, name, "adaptive", SETTINGS, **options)

    def churn(self):
        return workloads.churn(self.cluster, self.nodes - len(self.last_pods))

    def most_watts(self, rack):
        """The most that these nodes can draw under the ceilings that their agents obey."""
        return sum(HOST_WATTS + self.agents.most_watts(index) for index in rack)

    def limits(self, share):
        """A limit for each rack, as a share of what it can draw without one."""
        return {
            name: round(share * sum(HOST_WATTS + fleet.machine(index).tdp for index in rack))
            for name, rack in self.racks.items()
        }

    def set_limits(self, limits, *, new=False):
        async def write(client, name):
            budgets, spec = replace(POWER_BUDGETS, model=Object), {"limitWatts": limits[name]}
            if not new:
                return await client.patch(budgets, name, {"spec": spec})
            spec |= {"nodeSelector": {"matchLabels": {labels.RACK: name}}, "hostWatts": HOST_WATTS}
            return await client.create(budgets, {"metadata": {"name": name}, "spec": spec})

        fleet.for_each(self.cluster, limits, write)

    def guarantees(self, limits):
        """Whether every budget's status says that it holds at its limit."""
        statuses = {b["metadata"]["name"]: b["status"] for b in self.cluster.get(BUDGETS)["items"]}
        return all(
            status["limitWatts"] == limits[name] and status["conditions"][0]["status"] == "True"
            for name, status in statuses.items()
        )


@contextmanager
def open_site(board, nodes, pods):
    exporter = Exporter(nodes, restless=True, gpus=True)
    with fleet.control_plane() as cluster, web_server(exporter) as address:
        fleet.fill(cluster, nodes=nodes, may_sleep=True)
        emptied = round(EMPTIED * nodes)
        last_pods, size = workloads.add_pods(cluster, nodes=nodes, pods=pods, nearly_empty=emptied)
        board.note("Mean size of a pod", size / 1000, "kB")
        with stand_ins.bmcs(cluster, nodes) as off, stand_ins.agents(cluster, nodes) as agents:
            prometheus = cluster.plane.start_prometheus({"fleet": address}, "15s")
            yield Site(cluster, nodes, prometheus, agents, off, last_pods)


@contextmanager
def scraped(controller):
    """Read the controller's metrics during the block, as a Prometheus would."""
    over = Event()

    def scrape():
        while not over.wait(SCRAPE_SECONDS):
            http_get(f"{controller.url}/metrics")

    thread = Thread(target=scrape, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def requests_refused(cluster):
    """The requests that have got 429, from any client, by the API server's own two counts."""

    async def read():
        async with KubeClient(
            await from_kubeconfig(str(cluster.kubeconfig)), "benchmark"
        ) as client:
            return await server_metrics(client)

    page = asyncio.run(read())
    answered = samples(page, "apiserver_request_total")
    rejected = samples(page, "apiserver_flowcontrol_rejected_requests_total")
    return max(
        sum(sample.value for sample in answered if sample.labels["code"] == "429"),
        sum(sample.value for sample in rejected),
    )


def measure_rest(board, site, controller):
    with site.churn():
        window = asyncio.run(observe(site.cluster, controller, site.nodes, 30))
    board.at_most("CPU of a full pass, as the busiest five seconds", window.cpu_of_a_pass, 1, "s")
    board.note("  all CPU a minute", window.cpu_per_minute, "s")
    board.note("CPU of one scrape of /metrics", cpu_of_a_scrape(controller), "s")


def measure_pod_events(board, site, controller):
    """The median CPU of the second after an event, above that of a second without one."""
    cluster = site.cluster
    query = f"{NODES}?labelSelector={labels.POWER_PROFILE}%3Deco&limit={EVENTS_OF_A_KIND}"
    eco = [node["metadata"]["name"] for node in cluster.get(query)["items"]]
    refused = {"conditions": [{"type": "PodScheduled", "status": "False"}]}

    def add(app, shape, number, node=None):
        cluster.post(PODS, workloads.manifest(shape, app, number, node))

    def add_unschedulable(number):
        add("waiting", Shape(cores=60, rule="anti-affinity"), number)
        cluster.patch(f"{PODS}/waiting-{number}/status", {"status": refused})

    events = {
        "": lambda _: None,
        "a standard pod is bound": lambda n: add("plain", Shape(), n, fleet.node_name(n)),
        "a performance pod lands on an eco node": lambda n: add(
            "urgent", Shape(performance=True), n, eco[n]
        ),
        "it ends": lambda n: cluster.delete(f"{PODS}/urgent-{n}"),
        "a pod is unschedulable": add_unschedulable,
    }
    spent = {kind: [] for kind in events}
    for number in range(EVENTS_OF_A_KIND):
        for kind, happen in events.items():
            before = cpu_seconds(controller)
            happen(number)
            time.sleep(1)
            spent[kind].append(cpu_seconds(controller) - before)
        cluster.delete(f"{PODS}/waiting-{number}")
    idle = statistics.median(spent.pop(""))
    board.note("CPU of a second without a pod event", idle, "s")
    for kind, seconds in spent.items():
        board.at_most(f"  more when {kind}", max(0, statistics.median(seconds) - idle), 0.1, "s")


def measure_sleep(board, site):
    cluster, sleepers = site.cluster, round(SLEEPING * site.nodes)
    refused, began = requests_refused(cluster), time.monotonic()
    with site.churn():
        for name in site.last_pods:
            cluster.delete(f"{PODS}/{name}")
        with suppress(AssertionError):
            eventually(lambda: len(site.off) >= sleepers, SLEEP_PATIENCE)
    board.at_least("Emptied nodes that have fallen asleep", len(site.off), sleepers)
    board.note("  after", time.monotonic() - began, "s")
    board.at_most("  requests that got 429", requests_refused(cluster) - refused, 0)


def measure_cut(board, site, controller):
    """From the first budget's change until no rack can draw more than its new limit."""
    racks, limits = site.racks, site.limits(CUT_LIMIT)
    server = Service("kube-apiserver", "", site.cluster.plane.processes)
    over = [name for name, rack in racks.items() if site.most_watts(rack) > limits[name]]
    cpu, began = [cpu_seconds(controller), cpu_seconds(server)], time.monotonic()
    received = site.agents.received
    site.set_limits(limits)
    eventually(lambda: all(site.most_watts(racks[n]) <= limits[n] for n in racks), PATIENCE, 0.2)
    board.at_most(f"A cut of {len(over)} budgets holds after", time.monotonic() - began, 10, "s")
    board.note("  ceilings written", site.agents.received - received)
    board.note("  the controller's CPU until then", cpu_seconds(controller) - cpu[0], "s")
    board.note("  the API server's", cpu_seconds(server) - cpu[1], "s")
    eventually(lambda: site.guarantees(limits), PATIENCE, 1)
    board.note("  every status says so after", time.monotonic() - began, "s")


def measure_quarter_core(board, site, seconds):
    """A new controller lists the cluster, reads every BMC, and raises every ceiling."""
    controller, renewals = site.start_controller("throttled", wait=False), set()
    began = time.monotonic()

    def watch_lease():
        for lease in site.cluster.get(LEASES)["items"]:
            if (renewed := parse_time(lease["spec"]["renewTime"])) > time.time() - 5:
                renewals.add(renewed)
        return True

    with cpu_limit(controller.process, 0.25), site.churn():
        eventually(lambda: watch_lease() and http_get(f"{controller.url}/readyz"), PATIENCE, 1)
        board.note("On a quarter of a core: ready after", time.monotonic() - began, "s")
        site.set_limits(site.limits(FIRST_LIMIT))
        end = time.monotonic() + seconds
        with scraped(controller):
            eventually(lambda: watch_lease() and time.monotonic() > end, 2 * seconds, 0.5)
        times = [*sorted(renewals), time.time()]
        board.note("  cores used", cpu_seconds(controller) / (time.monotonic() - began))
    board.at_most("  Leases lost", controller.log.count("the Lease is lost"), 0)
    board.note("  longest time between renewals", max(map(float.__sub__, times[1:], times)), "s")
    board.at_most("  peak memory", controller.peak_megabytes, 500, "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, help="ten for each node unless given")
    parser.add_argument(
        "--seconds", type=int, default=90, help="on a quarter of a core, once ready"
    )
    options = parser.parse_args()
    nodes, began = options.nodes, time.monotonic()
    pods = options.pods or 10 * nodes
    board = Scoreboard(f"Controller with adaptive, sleep and budgets: {nodes} nodes, {pods} pods")

    with open_site(board, nodes, pods) as site:
        site.set_limits(limits := site.limits(FIRST_LIMIT), new=True)
        board.note("Time to fill the cluster", time.monotonic() - began, "s")
        controller = site.start_controller("leader", wait=False)
        eventually(lambda: http_get(f"{controller.url}/readyz"), PATIENCE, 1)
        wait_for_rollout(controller, nodes)
        eventually(lambda: site.guarantees(limits), PATIENCE, 1)
        board.note("  and until it is rolled out", time.monotonic() - began, "s")
        measure_rest(board, site, controller)
        measure_pod_events(board, site, controller)
        with scraped(controller):
            measure_cut(board, site, controller)
            measure_sleep(board, site)
        buckets = samples(http_get(f"{controller.url}/metrics"), f"{PASS_CPU}_bucket")
        within = {each.labels["le"]: each.value for each in buckets}
        passes, quick = within["+Inf"], within["1.0"]
        board.at_most(f"Passes of more than 1 s of CPU, of {passes:.0f}", passes - quick, 0)
        board.at_most("Peak memory", controller.peak_megabytes, 500, "MB")
        board.note("Memory at the end", controller.process.memory_info().rss / 1e6, "MB")
        controller.stop()
        measure_quarter_core(board, site, options.seconds)
        board.note("Requests that got 429 in the whole run", requests_refused(site.cluster))
    board.note("Time of the whole run", time.monotonic() - began, "s")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
