"""Runs a command: reads what it needs, and prints it once or keeps it live."""

import asyncio
import gc
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from joulie.api.errors import JoulieError, suggestion
from joulie.api.pod_details import UNFINISHED_PODS
from joulie.api.text import printable, quoted
from joulie.api.times import format_time
from joulie.api.twin import sleep_phase
from joulie.kube.client import EVERYTHING, KubeClient, Scope
from joulie.kube.errors import Forbidden
from joulie.kube.events import EVENTS, WAITING_FOR_NODE
from joulie.kube.kubeconfig import ConfigOverrides
from joulie.kube.owners import OWNERS, owner_scope
from joulie.kube.release import MARKER_NAME, MARKER_NAMESPACE
from joulie.kube.resources import (
    CONFIG_MAPS,
    DEMAND_RESPONSES,
    DETAILED_PODS,
    DISRUPTION_BUDGETS,
    ENERGY_ACCOUNTS,
    HOSTS,
    JOBS,
    NODE_HARDWARES,
    NODE_TWINS,
    NODES,
    PODS,
    POWER_BUDGETS,
    WORKLOAD_POLICIES,
    Resource,
)
from joulie.plugin.awake import awake_report
from joulie.plugin.awake_page import awake_page
from joulie.plugin.check import run_checks
from joulie.plugin.check_page import check_page
from joulie.plugin.consolidation import consolidation_of
from joulie.plugin.demand_responses import (
    find_response,
    present_and_coming,
    response_page,
    response_rows,
    responses_page,
)
from joulie.plugin.detail import node_page
from joulie.plugin.energy.document import energy_document, summary_document
from joulie.plugin.energy.recent import recent_report, recent_scope
from joulie.plugin.jobs import job_rows, job_scopes, jobs_page
from joulie.plugin.layout import UNBOUNDED, Page, to_text
from joulie.plugin.listings import budgets_page, pods_page
from joulie.plugin.overview import overview
from joulie.plugin.pod_page import find_pod, pod_page
from joulie.plugin.rows import DORMANT_PHASES
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.source import (
    ResourceScopes,
    WatchCache,
    connect,
    explain,
    fetch,
    fetch_more,
)

if TYPE_CHECKING:
    from joulie.plugin.energy.query import EnergyQuery
    from joulie.plugin.usage import UsageSource

_SHOW_PODS = ("status", "pods", "pod")


@dataclass(frozen=True)
class ViewOptions:
    """What the user asked to see, and in which form."""

    view: str  # status, check, node, pods, pod, budgets, awake, waste, energy, dr or jobs
    node: str
    namespace: str
    as_json: bool
    live: bool
    interval: float
    colour: bool
    pod: str = ""
    usage: "UsageSource | None" = None  # for waste
    energy: "EnergyQuery | None" = None
    response: str = ""  # for dr


def run(options: ViewOptions, kubeconfig: str, flags: ConfigOverrides) -> None:
    """Connect to the cluster and show the view, once or until it is closed."""
    # What the libraries would log is said on the page, or in the one line of an error.
    logging.disable()
    if not options.live:
        gc.disable()  # all that it reads is kept to the end, so looking for garbage only costs time
    asyncio.run(_run(options, kubeconfig, flags))


async def _run(options: ViewOptions, kubeconfig: str, flags: ConfigOverrides) -> None:
    async with connect(kubeconfig, flags) as client:
        if options.energy:
            await _print_energy(options, client, options.energy)
            return
        if not options.live:
            for_tenant = options.view in ("pod", "jobs")
            objects = await fetch(client, scopes_for(options), for_tenant=for_tenant)
            snapshot = ClusterSnapshot(objects, client.now())
            _check(options, snapshot)
            if options.view in _SHOW_PODS and _may_wait_for_a_boot(snapshot):
                await fetch_more(client, _boot_events(options), objects)
            if options.usage:
                await _print_waste(options, snapshot, options.usage)
            elif options.view == "check":
                _print_checks(options, snapshot)
            else:
                _print(options, snapshot)
            return
        watches = WatchCache(client, scopes_for(options))
        async with watches.running():
            _check(options, ClusterSnapshot(watches.objects(), watches.now()))
            await _run_live(options, watches)


async def _run_live(options: ViewOptions, watches: WatchCache) -> None:
    if options.as_json or not (sys.stdout.isatty() and sys.stdin.isatty()):
        while True:
            _print(options, ClusterSnapshot(watches.objects(), watches.now()))
            await asyncio.sleep(options.interval)
    from joulie.plugin.top import Top

    app = Top(watches, options.view, options.node, options.interval, options.colour)
    await app.run_async(mouse=False)
    if app.return_code:
        raise JoulieError("the live view failed")


def scopes_for(options: ViewOptions) -> ResourceScopes:
    """The kinds of objects that a view needs, each with the scope to list."""
    if options.view == "budgets" and not options.live:
        return {POWER_BUDGETS: EVERYTHING}
    if options.view == "dr":
        return {DEMAND_RESPONSES: EVERYTHING}
    return job_scopes(options.namespace) if options.view == "jobs" else _fleet_scopes(options)


def _fleet_scopes(options: ViewOptions) -> ResourceScopes:
    # The JSON's summary is of the whole cluster, and the live view can turn to any page.
    one_node = options.view == "node" and not (options.as_json or options.live)
    named = Scope.named(options.node)
    binding = named.fields.replace("metadata.name", "spec.nodeName", 1)
    detailed = options.view != "status" or options.live  # which takes longer to decode
    if not one_node:  # a pod that waits for a node still counts as a replica
        binding = "" if detailed else "spec.nodeName!="
    scopes: dict[Resource[Any], Scope] = {
        NODE_TWINS: EVERYTHING,
        DETAILED_PODS if detailed else PODS: Scope(
            options.namespace, fields=",".join(filter(None, (UNFINISHED_PODS, binding)))
        ),
        CONFIG_MAPS: Scope.named(MARKER_NAME, MARKER_NAMESPACE),
    }
    if not detailed:  # the few pods without a node are read in full, to tell what they wait for
        scopes[DETAILED_PODS] = Scope(options.namespace, fields=f"{UNFINISHED_PODS},spec.nodeName=")
    if options.view in _SHOW_PODS or options.live or (options.view == "node" and options.as_json):
        scopes |= {owner: owner_scope(owner, options.namespace) for owner in OWNERS}
    if options.live:
        scopes |= _boot_events(options)
    if options.view != "waste":
        scopes[WORKLOAD_POLICIES] = Scope(options.namespace)
    if detailed and not one_node and options.view != "waste":
        scopes[DISRUPTION_BUDGETS] = Scope(options.namespace)
    if options.namespace and options.view == "pods":  # whoever asks so may have no more rights
        return scopes | {NODE_HARDWARES: EVERYTHING}
    nodes = HOSTS if options.view == "awake" else NODES
    scopes |= {nodes: named if one_node else EVERYTHING, NODE_HARDWARES: EVERYTHING}
    if options.view in ("status", "node") or options.live:
        scopes[POWER_BUDGETS] = EVERYTHING
    if options.view == "status" or options.live:
        scopes[ENERGY_ACCOUNTS] = recent_scope(time.time())
        scopes[DEMAND_RESPONSES] = EVERYTHING
    return scopes


def _boot_events(options: ViewOptions) -> dict[Resource[Any], Scope]:
    return {EVENTS: Scope(options.namespace, fields=f"reason={WAITING_FOR_NODE}")}


def _may_wait_for_a_boot(snapshot: ClusterSnapshot) -> bool:
    """The API server keeps no cache of Events, so they are listed only when they may matter."""
    down = any(sleep_phase(twin) in DORMANT_PHASES for twin in snapshot.twins.values())
    return bool(snapshot.detailed_pods_on("")) and (down or not snapshot.twins_known)


def _check(options: ViewOptions, snapshot: ClusterSnapshot) -> None:
    objects = snapshot.objects
    if options.view == "budgets" and POWER_BUDGETS not in objects.items:
        raise JoulieError(explain(POWER_BUDGETS, objects.failures[POWER_BUDGETS]))
    if options.view == "jobs" and JOBS not in objects.items:
        hint = ", or name a namespace with -n" * (not options.namespace)
        raise JoulieError(explain(JOBS, objects.failures[JOBS]) + hint)
    needs_pods = options.view in ("pod", "waste") or (
        options.view == "pods" and not options.as_json
    )
    if needs_pods and not snapshot.pods_known and (failure := snapshot.pods_failure):
        narrower = isinstance(failure, Forbidden) and not options.namespace
        raise JoulieError(explain(PODS, failure) + ", or name a namespace with -n" * narrower)
    if options.view == "node" and options.node not in snapshot.twins | snapshot.nodes:
        remedy = suggestion(options.node, snapshot.twins)
        if not remedy.startswith("did you mean"):
            remedy = "`kubectl joulie status` lists them"
        raise JoulieError(f"no node {quoted(options.node)}; {remedy}")


def _print(options: ViewOptions, snapshot: ClusterSnapshot) -> None:
    pages: dict[str, Callable[[int], Page]] = {
        "status": lambda width: overview(snapshot, snapshot.node_rows, width),
        "node": lambda width: node_page(snapshot, options.node, width),
        "pods": lambda width: pods_page(snapshot, width),
        "pod": lambda width: pod_page(snapshot, find_pod(snapshot, options.pod), width),
        "budgets": lambda width: budgets_page(snapshot, width),
        "awake": lambda width: awake_page(snapshot, awake_report(snapshot), width),
        "dr": lambda width: (
            response_page(find_response(snapshot, options.response), snapshot.now, width)
            if options.response
            else responses_page(snapshot, width)
        ),
        "jobs": lambda width: jobs_page(snapshot, width),
    }
    if options.as_json:
        _print_json(options, snapshot.now, _document(options, snapshot))
    else:
        _print_page(options, pages[options.view](_width()))


def _print_checks(options: ViewOptions, snapshot: ClusterSnapshot) -> None:
    checks = run_checks(snapshot)
    if options.as_json:
        _print_json(options, snapshot.now, {"checks": checks})
    else:
        _print_page(options, check_page(snapshot, checks, _width()))
    if failed := [check.name for check in checks if check.result == "failed"]:
        raise JoulieError(f"these checks failed: {', '.join(failed)}")


async def _print_waste(
    options: ViewOptions, snapshot: ClusterSnapshot, source: "UsageSource"
) -> None:
    from joulie.plugin.waste import waste_report
    from joulie.plugin.waste_page import waste_page

    if sys.stderr.isatty():
        sys.stderr.write("Reading the pods' use from Prometheus. A large cluster takes minutes.\n")
    report = await waste_report(snapshot, source)
    if options.as_json:
        _print_json(options, snapshot.now, report._asdict())
    else:
        _print_page(options, waste_page(snapshot, report, _width()))


async def _print_energy(options: ViewOptions, client: KubeClient, query: "EnergyQuery") -> None:
    from joulie.plugin.energy.spreadsheet import energy_csv
    from joulie.plugin.energy.stored import read_report
    from joulie.plugin.energy.terminal import energy_page
    from joulie.plugin.energy.wording import warnings

    report = await read_report(client, query)
    if query.form == "json":
        _print_json(options, report.now, energy_document(report))
    elif query.form == "table":
        _print_page(options, energy_page(report, _width()))
    elif query.form == "csv":
        sys.stdout.write(energy_csv(report))
        sys.stderr.writelines(f"Note: {printable(note)}\n" for note in warnings(report))
    else:
        from joulie.plugin.energy.web_page import energy_html

        sys.stdout.write(energy_html(report))


def _width() -> int:
    bounded = sys.stdout.isatty() or "COLUMNS" in os.environ
    return shutil.get_terminal_size().columns if bounded else UNBOUNDED


def _print_page(options: ViewOptions, page: Page) -> None:
    sys.stdout.write(to_text([*page.head, *page.body], options.colour) + "\n" * options.live)
    sys.stdout.flush()


def _print_json(options: ViewOptions, now: float, keys: dict[str, object]) -> None:
    encoded = msgspec.json.encode({"time": format_time(now)} | keys)
    text = (encoded if options.live else msgspec.json.format(encoded)).decode()
    sys.stdout.write(_escape_controls(text) + "\n")
    sys.stdout.flush()


def _document(options: ViewOptions, snapshot: ClusterSnapshot) -> dict[str, object]:
    if options.view == "budgets":
        return {"budgets": snapshot.budget_rows}
    if options.view == "dr":
        named = options.response and [find_response(snapshot, options.response)]
        return {"demandResponses": named or response_rows(snapshot)}
    if options.view == "jobs":
        return {"jobs": job_rows(snapshot)}
    if options.view == "awake":
        return awake_report(snapshot)._asdict()
    if options.view == "pod":
        from joulie.plugin.slowdown import slowdown_of

        pod = find_pod(snapshot, options.pod)
        if pod.waiting:
            return {"pods": [pod]}
        found = {
            "slowdown": slowdown_of(snapshot, pod),
            "limits": snapshot.limits_on(pod.node).rows,
        }
        return {"pods": [pod], **found, **_consolidation(snapshot, pod.node)}
    document: dict[str, object] = {"summary": snapshot.summary}
    if options.view == "status":
        if recent := recent_report(snapshot):
            document["energy"] = summary_document(recent)
        if responses := present_and_coming(snapshot):
            document["demandResponses"] = responses
        return document | {"nodes": snapshot.node_rows}
    if options.view == "pods":
        return document | {"pods": [*snapshot.waiting_rows, *snapshot.pod_rows]}
    pods = sorted(snapshot.pods_on(options.node), key=lambda pod: (pod.namespace, pod.name))
    document |= {"nodes": [snapshot.node_row(options.node)], "pods": pods}
    if (twin := snapshot.twins.get(options.node)) and twin.status.power_model:
        document["powerModel"] = twin.status.power_model
    return document | _consolidation(snapshot, options.node)


def _consolidation(snapshot: ClusterSnapshot, node: str) -> dict[str, object]:
    told = consolidation_of(snapshot, node)
    return {"consolidation": told} if told else {}


def _escape_controls(json: str) -> str:
    """Escape the control characters above the first 32: JSON allows them, and terminals obey."""
    if json.isascii():
        return json
    return json.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)})
