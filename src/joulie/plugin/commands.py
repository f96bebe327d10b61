"""Runs a command: reads what it needs, and prints it once or keeps it live."""

import asyncio
import gc
import logging
import os
import shutil
import sys
from dataclasses import dataclass
from typing import Any

import msgspec

from joulie.api.errors import JoulieError, suggestion
from joulie.api.pod_details import UNFINISHED_PODS
from joulie.api.text import quoted
from joulie.api.times import format_time
from joulie.kube.client import EVERYTHING, Scope
from joulie.kube.errors import Forbidden
from joulie.kube.kubeconfig import ConfigOverrides
from joulie.kube.release import MARKER_NAME, MARKER_NAMESPACE
from joulie.kube.resources import (
    CONFIG_MAPS,
    NODE_HARDWARES,
    NODE_TWINS,
    NODES,
    PODS,
    POWER_BUDGETS,
    Resource,
)
from joulie.plugin.detail import node_page
from joulie.plugin.layout import UNBOUNDED, to_text
from joulie.plugin.listings import budgets_page, pods_page
from joulie.plugin.overview import overview
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.source import ResourceScopes, WatchCache, connect, explain, fetch


@dataclass(frozen=True)
class ViewOptions:
    """What the user asked to see, and in which form."""

    view: str  # status, node, pods or budgets
    node: str
    namespace: str
    as_json: bool
    live: bool
    interval: float
    colour: bool


def run(options: ViewOptions, kubeconfig: str, flags: ConfigOverrides) -> None:
    """Connect to the cluster and show the view, once or until it is closed."""
    # What the libraries would log is said on the page, or in the one line of an error.
    logging.disable()
    if not options.live:
        gc.disable()  # all that it reads is kept to the end, so looking for garbage only costs time
    asyncio.run(_run(options, kubeconfig, flags))


async def _run(options: ViewOptions, kubeconfig: str, flags: ConfigOverrides) -> None:
    async with connect(kubeconfig, flags) as client:
        if not options.live:
            snapshot = ClusterSnapshot(await fetch(client, scopes_for(options)), client.now())
            _check(options, snapshot)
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
    # The JSON's summary is of the whole cluster, and the live view can turn to any page.
    one_node = options.view == "node" and not (options.as_json or options.live)
    named = Scope.named(options.node)
    binding = named.fields.replace("metadata.name", "spec.nodeName", 1)
    scopes: dict[Resource[Any], Scope] = {
        NODE_TWINS: EVERYTHING,
        PODS: Scope(
            options.namespace,
            fields=f"{UNFINISHED_PODS},{binding if one_node else 'spec.nodeName!='}",
        ),
        CONFIG_MAPS: Scope.named(MARKER_NAME, MARKER_NAMESPACE),
    }
    if options.namespace:  # whoever asks so may have no rights beyond it
        return scopes
    scopes |= {NODES: named if one_node else EVERYTHING, NODE_HARDWARES: EVERYTHING}
    if options.view == "node" or options.live:
        scopes[POWER_BUDGETS] = EVERYTHING
    return scopes


def _check(options: ViewOptions, snapshot: ClusterSnapshot) -> None:
    objects = snapshot.objects
    if options.view == "budgets" and POWER_BUDGETS not in objects.items:
        raise JoulieError(explain(POWER_BUDGETS, objects.failures[POWER_BUDGETS]))
    if options.view == "pods" and not snapshot.pods_known and not options.as_json:
        failure = objects.failures[PODS]
        narrower = isinstance(failure, Forbidden) and not options.namespace
        raise JoulieError(explain(PODS, failure) + ", or name a namespace with -n" * narrower)
    if options.view == "node" and options.node not in snapshot.twins | snapshot.nodes:
        remedy = suggestion(options.node, snapshot.twins)
        if not remedy.startswith("did you mean"):
            remedy = "`kubectl joulie status` lists them"
        raise JoulieError(f"no node {quoted(options.node)}; {remedy}")


def _print(options: ViewOptions, snapshot: ClusterSnapshot) -> None:
    if options.as_json:
        encoded = msgspec.json.encode(_document(options, snapshot))
        text = (encoded if options.live else msgspec.json.format(encoded)).decode()
        sys.stdout.write(_escape_controls(text) + "\n")
    else:
        bounded = sys.stdout.isatty() or "COLUMNS" in os.environ
        width = shutil.get_terminal_size().columns if bounded else UNBOUNDED
        page = {
            "status": lambda: overview(snapshot, snapshot.node_rows, width),
            "node": lambda: node_page(snapshot, options.node, width),
            "pods": lambda: pods_page(snapshot, width),
            "budgets": lambda: budgets_page(snapshot, width),
        }[options.view]()
        sys.stdout.write(to_text([*page.head, *page.body], options.colour) + "\n" * options.live)
    sys.stdout.flush()


def _document(options: ViewOptions, snapshot: ClusterSnapshot) -> dict[str, object]:
    document: dict[str, object] = {"time": format_time(snapshot.now)}
    if options.view == "budgets":
        return document | {"budgets": snapshot.budget_rows}
    document["summary"] = snapshot.summary
    if options.view == "status":
        return document | {"nodes": snapshot.node_rows}
    if options.view == "pods":
        return document | {"pods": snapshot.pod_rows}
    pods = sorted(snapshot.pods_on(options.node), key=lambda pod: (pod.namespace, pod.name))
    return document | {"nodes": [snapshot.node_row(options.node)], "pods": pods}


def _escape_controls(json: str) -> str:
    """Escape the control characters above the first 32: JSON allows them, and terminals obey."""
    if json.isascii():
        return json
    return json.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)})
