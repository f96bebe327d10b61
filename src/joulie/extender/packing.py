"""The fleet as the adaptive policy places pods on it: the nodes that have twins, and their pods."""

import time
from collections.abc import Mapping

import numpy as np

from joulie.api.catalog import Catalog
from joulie.api.core import Node
from joulie.api.pod_details import Tenant
from joulie.api.pods import Demand
from joulie.control.adaptive.placement import FAVOURITE, NEUTRAL, View, priorities
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.adaptive.snapshot import Usage
from joulie.control.columns import Ints
from joulie.control.loads import Amounts, Inventory, Loads, allocatable, build_of
from joulie.control.power_model import Build
from joulie.extender.assumed_pods import AssumedPods
from joulie.extender.fleet import Fleet
from joulie.extender.records import Outlook

# While nodes keep joining, rebuilding the columns takes at most this share of the time.
_REBUILDING_SHARE = 0.05


class Packing:
    def __init__(
        self, fleet: Fleet, nodes: Mapping[str, Node], catalog: Catalog, settings: AdaptiveSettings
    ) -> None:
        self.holds: AssumedPods[Tenant] = AssumedPods(self.count)
        self._fleet = fleet
        self._nodes = nodes
        self._settings = settings
        self._inventory = Inventory(catalog)
        self._loads = Loads()
        self._builds: dict[str, Build] = {}
        self._rooms: dict[str, Amounts] = {}
        self._view: View | None = None
        self._rows: dict[str, int] = {}
        self._row_by_fleet_row: Ints = np.zeros(0, dtype=np.int64)
        self._outdated = True
        self._rebuild_at = 0.0

    def count(self, tenant: Tenant, sign: int) -> None:
        self._loads.count(tenant, sign)
        self._fill(tenant.node)

    def refresh(self, name: str) -> None:
        """Follow a change to the node's state in the fleet."""
        state, node = self._fleet.states.get(name), self._nodes.get(name)
        before = self._builds.pop(name, None)
        if state and state.twin and node:
            self._rooms[name] = room = allocatable(node, state.facts)
            self._builds[name] = build_of(state.facts, room)
            self._fill(name)
        elif self._rooms.pop(name, None) and self._rows.pop(name, None) is not None:
            # Its row in the fleet may go to another node before the columns are rebuilt.
            self._index()
        self._outdated |= self._builds.get(name) != before

    def priorities(
        self, pod_key: str, pod: Demand, names: list[str], fleet_rows: Ints, now: float
    ) -> Ints:
        self.holds.expire(now)
        self.holds.release(pod_key)  # a pod that is tried again must not count itself
        if self._outdated and time.monotonic() >= self._rebuild_at:
            self._rebuild()
        if self._view is None:
            return np.full(len(names), NEUTRAL)
        rows = self._row_by_fleet_row.take(fleet_rows, mode="clip")
        known = self._fleet.view_at(now).fresh[fleet_rows] & (rows >= 0)
        scores = priorities(self._view, np.maximum(rows, 0), known, pod, self._settings)
        for place in (scores == FAVOURITE).nonzero()[0][:1].tolist():
            self.holds.place(pod_key, Tenant(names[place], pod), now)
        return scores

    def _rebuild(self) -> None:
        began, names = time.monotonic(), sorted(self._builds)
        self._rows = {name: row for row, name in enumerate(names)}
        self._view = None
        if size := len(names):
            usage = Usage(
                hardware=self._inventory.hardware([self._builds[name] for name in names]),
                used=np.zeros((3, size)),
                pods=np.zeros((2, 2, size)),
                may_sleep=np.zeros(size, dtype=bool),
                air_c=np.zeros(size),
            )
            self._view = View(usage, np.zeros(size), np.zeros(size))
        for name in names:
            self._fill(name)
        self._index()
        self._outdated = False
        self._rebuild_at = began + (time.monotonic() - began) / _REBUILDING_SHARE

    def _index(self) -> None:
        # One longer than the fleet, so that rows added since are clipped to an unknown one.
        self._row_by_fleet_row = np.full(len(self._fleet.held_w) + 1, -1)
        self._row_by_fleet_row[self._fleet.rows_of(list(self._rows))] = list(self._rows.values())

    def _fill(self, name: str) -> None:
        if self._view is None or (row := self._rows.get(name)) is None:
            return
        view, usage, load = self._view, self._view.usage, self._loads[name]
        twin = self._fleet.states[name].twin
        outlook = (twin.outlook if twin else None) or Outlook()
        view.slowdown[row], view.saving[row] = outlook.slowdown, outlook.saving
        usage.may_sleep[row], usage.air_c[row] = outlook.may_sleep, outlook.air_c
        usage.used[:, row] = load.used
        usage.pods[:, :, row] = load.pods[:2], load.pods[2:]
        room = zip(self._rooms[name], load.overhead, strict=True)
        usage.hardware.capacity[:, row] = [max(0.0, whole - taken) for whole, taken in room]
