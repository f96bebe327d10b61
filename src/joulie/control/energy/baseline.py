"""What the running work would draw if it were placed otherwise.

Like pods are taken together as one load, and like nodes as one pool. Each load is dealt out to the
pools in small parts: as kube-scheduler spreads pods, or as Joulie packs them. A job on a faster
node holds its room for less time, so it is the work that stays the same, and not the pods.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from joulie.api.placement_rules import PlacementRules
from joulie.api.units import Watts
from joulie.control.columns import CORES, GPUS, Flags, Floats, Ints
from joulie.control.energy.attribution import PodColumns
from joulie.control.table import NodeTable

_PARTS = 200  # into which all loads together are divided, beside one for each
_MOST_KINDS = 256  # tenants can make any number; the pods of the smallest stay where they are
# Assumed: how full packed nodes get, since pods come in sizes that leave gaps.
_PACKED = 0.85


class LoadKind(NamedTuple):
    """What the pods of one load have in common."""

    rules: PlacementRules
    gpus: float
    serves: bool


class Loads(NamedTuple):
    """The pods that could be elsewhere, added up by kind."""

    kinds: list[LoadKind]
    moves: Flags  # for each pod, whether it is part of one
    pods: Floats
    requests: Floats  # resources by kinds
    speed: Floats  # the mean of the cores or the cards that they are on
    busy_cores: Floats
    card_work: Floats  # in cards at full draw, times their speed

    @classmethod
    def of(
        cls, table: NodeTable, pods: PodColumns, may_move: Flags, pace: Floats, gpu_w: Floats
    ) -> Self:
        """Add up the pods as they would run without limits, where `gpu_w` are their cards' watts.

        `pace` is the share of their speed that limits leave them.
        """
        infos = [own.pod for own in pods.pods]
        numbers: dict[tuple[PlacementRules, float, bool], int] = {}  # from 1; 0 is no load
        kind = np.zeros(len(infos), dtype=np.int64)
        kind[:] = [
            numbers.setdefault((p.rules, p.demand.gpus, p.serves), len(numbers) + 1)
            if p.rules and moves
            else 0
            for p, moves in zip(infos, may_move.tolist(), strict=True)
        ]
        largest = np.argsort(-np.bincount(kind)[1:], kind="stable")[:_MOST_KINDS] + 1
        listed = list(numbers)

        def total(values: Floats) -> Floats:
            sums: Floats = np.bincount(kind, values)[largest].astype(float)
            return sums

        model, rows, has_gpus = table.model, pods.rows, pods.cards > 0
        speed = np.where(has_gpus, model.card_speed[rows], model.core_speed[rows])
        serves = np.array([pod.serves for pod in infos], dtype=bool)
        held = pods.presence * np.where(serves, 1.0, pace)
        size = held * np.where(has_gpus, pods.cards, np.maximum(pods.used_cores, 1e-9))
        return cls(
            [LoadKind(*listed[number - 1]) for number in largest.tolist()],
            np.isin(kind, largest),
            total(held),
            np.array([total(held * each) for each in pods.requests]),
            total(size * speed) / total(size),
            total(pods.presence * pace * pods.used_cores),
            total(gpu_w * speed / np.maximum(model.card_working_w[rows], 1.0)),
        )


class Placement:
    """One way to deal the loads out. It holds while they have much the same proportions."""

    def __init__(self, table: NodeTable, loads: Loads, standing_w: Floats | None = None) -> None:
        """With `standing_w`, which an empty node would stop drawing, pods are packed."""
        self.table, self.kinds = table, {kind: place for place, kind in enumerate(loads.kinds)}
        model, room = table.model, np.maximum(table.capacity, 1e-9)
        each = [table.matcher.matching(k.rules) & (room[GPUS] >= k.gpus) for k in loads.kinds]
        fits = np.array(each, dtype=bool).reshape(-1, len(table.names))
        patterns = np.packbits(fits, axis=0)
        keys = np.vstack([model.builds, patterns])
        _, first, pool = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        self._rows: Ints = first  # one node of each pool
        self.pool: Ints = pool.ravel()  # that of each node
        self._nodes = np.bincount(self.pool).astype(float)
        self._room = room[:, first] * self._nodes
        self._fits = fits[:, first]
        rank = self._spreading(loads) if standing_w is None else self._packing(loads, standing_w)
        self._shares = self._deal(loads, rank, 1.0 if standing_w is None else _PACKED)

    def working_watts(self, loads: Loads, at_wall: Floats, *, packed: bool = False) -> Watts:
        """What the loads add to the idle draw, where a node's processors count `at_wall` times."""
        model, rows = self.table.model, self._rows
        shares = self._shares[[self.kinds[kind] for kind in loads.kinds]]
        slower, longer = self._stretch(loads)
        has_gpus = np.array([kind.gpus > 0 for kind in loads.kinds], dtype=bool)[:, None]
        busy = loads.busy_cores @ (shares * np.where(has_gpus, longer, slower))
        nodes = np.minimum(self._nodes, loads.pods @ (shares * longer))
        nodes = np.minimum(nodes, self.nodes_needed(loads)) if packed else nodes
        cpu_w = nodes * model.cpu_working_w(busy / np.maximum(nodes, 1e-9), rows)
        per_work = model.card_working_w[rows] / model.card_speed[rows]
        return float((cpu_w + (loads.card_work @ shares) * per_work) @ at_wall[rows])

    def nodes_needed(self, loads: Loads) -> Floats:
        """The nodes of each pool that packed loads fill, with room for the next pods."""
        shares = self._shares[[self.kinds[kind] for kind in loads.kinds]] * self._stretch(loads)[1]
        full = (loads.requests @ shares / self._room).max(axis=0) * self._nodes / _PACKED
        # Joulie keeps room for about √n more pods, where n are running.
        spare = full / np.sqrt(np.maximum(1.0, loads.pods @ shares))
        needed: Floats = np.minimum(self._nodes, np.ceil(full + spare))
        return needed

    def _stretch(self, loads: Loads) -> tuple[Floats, Floats]:
        """By kind and pool: how much longer the work takes, and how much longer room is held."""
        model, rows = self.table.model, self._rows
        on_gpus, serves = np.array([(k.gpus > 0, k.serves) for k in loads.kinds]).reshape(-1, 2).T
        speed = np.where(on_gpus[:, None], model.card_speed[rows], model.core_speed[rows])
        slower = loads.speed[:, None] / speed
        return slower, np.where(serves[:, None], 1.0, slower)

    def _spreading(self, loads: Loads) -> Callable[[int, Floats], Floats]:
        """LeastAllocated and BalancedAllocation together favour the lower of cores and memory."""
        # A node is scored with the pod on it, so on average it stays half a pod below the others.
        halves = (loads.requests / loads.pods / 2).T[:, :GPUS, None] * self._nodes
        room = self._room[:GPUS]
        return lambda kind, taken: ((taken[:GPUS] + halves[kind]) / room).max(axis=0)

    def _packing(self, loads: Loads, standing_w: Floats) -> Callable[[int, Floats], Floats]:
        """The watts of a load's work, with its share of the nodes that it keeps on."""
        model, rows, requests = self.table.model, self._rows, loads.requests[:, :, None]
        nodes = (requests / self._room[:, None] * self._nodes).max(axis=0)
        watts = requests[CORES] * model.core_w[rows] + requests[GPUS] * model.gpu_w[rows]
        watts = (watts + nodes * (standing_w + model.waking_w)[rows]) * self._stretch(loads)[0]
        # A pod without GPUs gets a GPU node only as a last resort.
        watts += watts.max(initial=0) * ((requests[GPUS] == 0) & model.has_gpus[rows])
        return lambda kind, _: watts[kind]

    def _deal(self, loads: Loads, rank: Callable[[int, Floats], Floats], full: float) -> Floats:
        """The share of each load's work that each pool gets. The loads take turns."""
        weights = (loads.requests / self._room.sum(axis=1)[:, None]).max(axis=0) + 1e-12
        parts = np.ceil(_PARTS * weights / weights.sum()).astype(np.int64)
        longer, taken = self._stretch(loads)[1], np.zeros_like(self._room)
        sizes = (loads.requests / parts).T[:, :, None] * longer[:, None]
        shares, most = np.zeros(self._fits.shape), self._room * full + 1e-6
        for kind in _in_turns(parts.tolist()):
            after, fits = taken + sizes[kind], self._fits[kind]
            if (has_room := fits & (after <= most).all(axis=0)).any():
                pool = np.where(has_room, rank(kind, taken), math.inf).argmin()
            else:  # the pool that is overfilled least, by the resources that it has
                over = np.where(self._room > 1e-3, after / self._room, 0.0).max(axis=0)
                pool = (over + 1e9 * ~fits).argmin()
            taken[:, pool] = after[:, pool]
            shares[kind, pool] += 1 / parts[kind]
        return shares


def _in_turns(parts: Sequence[int]) -> list[int]:
    """Each index so many times, evenly mixed with the others."""
    turns = (((n + 0.5) / own, index) for index, own in enumerate(parts) for n in range(own))
    return [index for _, index in sorted(turns)]
