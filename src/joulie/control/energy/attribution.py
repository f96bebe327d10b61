"""Shares the watts of each node among its pods and idle, so that together they equal its meter.

What a node draws when empty is charged by what is reserved: each card with its holder, and the
rest by a pod's largest share of the cores, the memory or the cards. What no pod reserves is idle.
What the node draws beyond that goes to the pods by the cores and the cards' watts that they use.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from joulie.control.columns import CORES, GPUS, MEMORY, Flags, Floats, Ints
from joulie.control.energy.calibration import NodeDraw
from joulie.control.energy.timeline import LEAST_CORES, BoundPod
from joulie.control.power_model import USUAL_CPU_LOAD
from joulie.control.table import NodeTable

# Of its requests, for a pod without a reading, however far the others burst beyond theirs.
_MOST_USUAL_LOAD = 2.0


class PodColumns(NamedTuple):
    """The pods that were on the table's nodes during a reading."""

    pods: Sequence[BoundPod]
    rows: Ints
    presence: Floats  # the share of the reading's window for which each was there
    requests: Floats  # resources by pods
    used_cores: Floats
    cards: Floats
    card_w: Floats  # of each card, above its idle draw; NaN if not read
    has_usage: Flags

    @classmethod
    def of(cls, table: NodeTable, pods: Sequence[BoundPod], start: float, end: float) -> Self:
        """Tabulate the pods of a window. Those without a reading use what the others do."""
        rows_of, model = table.rows, table.model
        pods = [own for own in pods if own.pod.node in rows_of]
        rows = np.array([rows_of[own.pod.node] for own in pods], dtype=np.int64)
        figures = [(*p.pod.requests, p.start, p.end, p.used_cores, p.card_w) for p in pods]
        columns = np.array(figures).reshape(-1, 7).T
        requests, (began, ended, used, card_w) = columns[:3], columns[3:]
        # A pod that names its node can ask for anything, and an exporter can report anything.
        size = np.maximum(model.size[:, rows], 1.0)
        requests, used = np.minimum(requests, size), np.minimum(used, size[CORES])
        presence = (np.minimum(ended, end) - np.maximum(began, start)) / (end - start)
        asked, is_read = np.maximum(requests[CORES], LEAST_CORES), ~np.isnan(used)
        usual = used[is_read].sum() / asked[is_read].sum() if is_read.any() else USUAL_CPU_LOAD
        cards = requests[GPUS] * model.card_share[rows]
        return cls(
            pods,
            rows,
            presence,
            requests,
            np.where(is_read, used, min(usual, _MOST_USUAL_LOAD) * asked),
            cards,
            np.maximum(0.0, card_w - model.card_idle_w[rows]),
            np.where(cards > 0, ~np.isnan(card_w), is_read),
        )

    def by_node(self, values: Floats, nodes: int) -> Floats:
        """The sum of a figure over each node's pods."""
        sums: Floats = np.bincount(self.rows, values, nodes).astype(float)
        return sums


class Shares(NamedTuple):
    """The watts at the wall of each pod, in three parts, and each node's idle watts."""

    reserved_w: Floats
    cpu_w: Floats
    gpu_w: Floats
    idle_w: Floats

    @property
    def pod_w(self) -> Floats:
        """All that each pod is charged."""
        return self.reserved_w + self.cpu_w + self.gpu_w


def attribute(table: NodeTable, pods: PodColumns, draw: NodeDraw, wall_w: Floats) -> Shares:
    """Share out `wall_w`, which must have a figure for every node."""
    model, rows, nodes = table.model, pods.rows, len(table.names)
    standing_w = np.minimum(draw.idle_w, wall_w)
    cards_w = np.minimum(standing_w, model.cards * model.card_idle_w)
    of_node = pods.requests * model.per_unit[:, rows]
    of_cores = np.maximum(of_node[CORES], pods.used_cores * model.per_unit[CORES, rows])
    largest = np.maximum(np.maximum(of_cores, of_node[MEMORY]), of_node[GPUS])
    reserved_w = np.zeros(len(rows))
    for watts, share in ((cards_w, of_node[GPUS]), (standing_w - cards_w, largest)):
        held = share * pods.presence
        reserved_w += held * (watts / np.maximum(1.0, pods.by_node(held, nodes)))[rows]

    # The model gives only the proportions, and the meter the sum.
    cores = pods.used_cores * pods.presence
    busy = pods.by_node(cores, nodes)
    cpu_w = cores * _ratio(model.cpu_working_w(busy), busy)[rows]
    cards, is_read = pods.cards * pods.presence, ~np.isnan(pods.card_w)
    read_w = np.where(is_read, cards * pods.card_w, 0.0)
    unread = np.where(is_read, 0.0, cards)
    working_w = wall_w - standing_w
    left_w = working_w / (1 + draw.host_of_load) - pods.by_node(cpu_w + read_w, nodes)
    each_w = np.minimum(_ratio(left_w, pods.by_node(unread, nodes)), model.card_working_w)
    gpu_w = read_w + unread * np.maximum(0.0, each_w)[rows]
    scale = _ratio(working_w, pods.by_node(cpu_w + gpu_w, nodes))[rows]
    cpu_w, gpu_w = cpu_w * scale, gpu_w * scale
    idle_w = wall_w - pods.by_node(reserved_w + cpu_w + gpu_w, nodes)
    return Shares(reserved_w, cpu_w, gpu_w, np.maximum(0.0, idle_w))


def _ratio(part: Floats, whole: Floats) -> Floats:
    ratio: Floats = np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)
    return ratio
