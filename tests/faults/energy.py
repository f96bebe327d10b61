"""The promise of the energy accounts: no energy is lost or counted twice.

Each new version of the accounts is checked in two ways. Its node-seconds must match the time that
it adds, which shows a single missing or repeated step. Its joules must match the emulator's ledger
over longer spans. Time may be a gap only where a node gave no reading or the controller's clock ran
ahead. An outage of the controller or of the API server excuses nothing but a later write.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from statistics import fmean
from typing import NamedTuple, get_args

from joulie.api.energy import JOULES_PER_KWH, Grouping
from joulie.api.times import parse_time
from tests.faults import fleet, truth
from tests.faults.deadlines import API, BOUND_IN_DEADLINES, PROMISED_SECONDS, Deadline

# The least seconds of a span, and the share by which the accounts may then be off.
TOLERANCES = {60: 0.15, 300: 0.05}
_NODE_SECONDS_ROUNDING = 0.1
_LAG = 15  # for which the controller may not have heard of a change to the Nodes
_ALL_READINGS = {"prometheus", "relay", "simulator"}


class _Sample(NamedTuple):
    at: float
    joules: float  # by the ledger
    unread_joules: float  # the part of that which may be missing
    unknown_joules: float  # what the accounts may have made up for a time that had yet to come
    managed: int
    unread: int  # the nodes that may be a gap


class Books(NamedTuple):
    """The sums of one grouping's accounts."""

    since: float
    through: float
    joules: float
    node_seconds: float
    gap_seconds: float

    @classmethod
    def of(cls, specs):
        def seconds(key):
            return 3600 * sum(spec.get("coverage", {}).get(key, 0) for spec in specs)

        return cls(
            min(parse_time(spec["since"]) for spec in specs),
            max(parse_time(spec["through"]) for spec in specs),
            JOULES_PER_KWH * sum(spec.get("total", {}).get("kWh", 0) for spec in specs),
            seconds("nodeHours"),
            seconds("gapNodeHours"),
        )


class EnergyWatch:
    def __init__(self, findings):
        self._findings = findings
        self._slack = findings.deadline - PROMISED_SECONDS  # on a busy machine
        self._samples, self._times = [], []
        self._ledger, self._highest_watts = {}, 0.0
        self._unread_until, self._ahead_until = {}, 0.0
        self._unchecked = {by: deque() for by in get_args(Grouping)}
        self._checked = {by: [] for by in get_args(Grouping)}
        self._stalled = None

    def totals(self):
        """The joules of the whole run: in the accounts, in the ledger, and that may be missing."""
        if len(versions := self._comparable(self._checked["namespace"])) < 2:
            return None
        first, last = versions[0], versions[-1]
        return last.joules - first.joules, *self._truth(first.through, last.through)[:2]

    def look(self, moment):
        self._note_unread(moment)
        if moment.machines:
            self._sample(moment)
        for by, unchecked in self._unchecked.items():
            checked = self._checked[by]
            specs = [a["spec"] for a in moment.objects.accounts.values() if a["spec"]["by"] == by]
            if specs and (books := Books.of(specs)) not in (*unchecked, *checked[-1:]):
                unchecked.append(books)
            elif checked and not specs:
                self._findings.broken("energy", by, "the accounts are gone")
            while unchecked and self._times and unchecked[0].through <= self._times[-1]:
                checked.append(unchecked.popleft())
                self._check_time(by, checked, moment.now)
                self._check_joules(by, self._comparable(checked))
        self._check_progress(moment)

    def _note_unread(self, moment):
        """A reading is a mean over a window, so an outage shows for that much longer."""
        until = moment.now + fleet.RATE_WINDOW + self._slack
        if moment.controller_ahead > 0:
            self._ahead_until = max(self._ahead_until, until + moment.controller_ahead)
        everywhere = moment.hindrances & _ALL_READINGS or moment.now < self._ahead_until
        for name in fleet.NODES:
            node = moment.objects.nodes.get(name)
            is_silent = moment.hindrances & {f"agent-{name}", f"boot-{name}"}
            if everywhere or is_silent or not (node and truth.is_managed(node)):
                self._unread_until[name] = until
            self._unread_until.setdefault(name, until)  # Prometheus has only just started

    def _sample(self, moment):
        now, nodes = moment.now, moment.objects.nodes
        last = self._samples[-1] if self._samples else _Sample(now, 0.0, 0.0, 0.0, 0, 0)
        ledger = {name: machine.host.energy_j for name, machine in moment.machines.items()}
        used = {name: joules - self._ledger.get(name, joules) for name, joules in ledger.items()}
        unread = [name for name in used if now < self._unread_until[name]]
        watts = sum(machine.host.power_w for machine in moment.machines.values())
        self._ledger, self._highest_watts = ledger, max(self._highest_watts, watts)
        unknown = self._highest_watts * (now - last.at) * (now < self._ahead_until)
        self._times.append(now)
        self._samples.append(
            _Sample(
                now,
                last.joules + sum(used.values()),
                last.unread_joules + sum(used[name] for name in unread),
                last.unknown_joules + unknown,
                sum(truth.is_managed(node, even_if_cordoned=True) for node in nodes.values()),
                len(unread) + len(nodes.keys() - used.keys()),
            )
        )

    def _check_time(self, by, versions, now):
        new = versions[-1]
        old = versions[-2] if len(versions) > 1 else Books(new.since, new.since, 0.0, 0.0, 0.0)
        seconds = new.through - old.through
        if seconds < 0 or new.joules < old.joules or new.since != old.since:
            self._findings.broken("energy", by, f"the accounts went back from {old} to {new}")
            return
        # A clock that is ahead books this time before it has come.
        back = _LAG + self._slack + self._lead(old.through, now)
        first = bisect_left(self._times, old.through - back)
        samples = self._samples[max(0, first - 1) :]
        counts = [each.managed for each in samples]
        booked, gap = new.node_seconds - old.node_seconds, new.gap_seconds - old.gap_seconds
        least, most, slack = min(counts) * seconds, max(counts) * seconds, _NODE_SECONDS_ROUNDING
        if not least - slack <= booked <= most + slack:
            detail = f"{booked:.1f} node-seconds in {seconds:.0f} s, not {least:.0f} to {most:.0f}"
            self._findings.broken("energy", by, detail)
        if gap > (unread := max(each.unread for each in samples)) * seconds + slack:
            detail = (
                f"a gap of {gap:.1f} node-seconds in {seconds:.0f} s, with {unread} nodes unread"
            )
            self._findings.broken("energy", by, detail)
        self._findings.counts["versions of the accounts checked"] += 1

    def _lead(self, since, now):
        return fleet.MOST_CONTROLLER_SKEW if self._truth(since, now)[2] else 0

    def _comparable(self, versions):
        """Those from when the ledger has been followed for a whole window."""
        return [each for each in versions if each.through >= self._times[0] + fleet.RATE_WINDOW]

    def _check_joules(self, by, versions):
        for seconds, tolerance in TOLERANCES.items():
            if not (
                earlier := [v for v in versions if v.through <= versions[-1].through - seconds]
            ):
                continue
            old, new = earlier[-1], versions[-1]
            true, unread, unknown = self._truth(old.through, new.through)
            booked = new.joules - old.joules
            if not -unread - tolerance * true <= booked - true <= unknown + tolerance * true:
                detail = f"{booked:.0f} J in {new.through - old.through:.0f} s, not {true:.0f}"
                self._findings.broken("energy", by, f"{detail}; {unread:.0f} J may be missing")

    def _truth(self, since, through):
        """The three sums of joules between two times, as means over a reading's window."""

        def mean_at(moment):
            last = max(1, bisect_right(self._times, moment))
            first = min(last - 1, bisect_left(self._times, moment - fleet.RATE_WINDOW))
            return [
                fmean(each[column] for each in self._samples[first:last]) for column in (1, 2, 3)
            ]

        return [end - start for start, end in zip(mean_at(since), mean_at(through), strict=True)]

    def _check_progress(self, moment):
        """Accounts that stop would pass every other check."""
        latest = [(self._unchecked[by] or done or [None])[-1] for by, done in self._checked.items()]
        behind = moment.now - min(books.through if books else 0.0 for books in latest)
        if behind < fleet.RATE_WINDOW:
            self._stalled = None
            return
        seconds = BOUND_IN_DEADLINES * self._findings.deadline
        self._stalled = self._stalled or Deadline(moment.now, seconds, 2 * seconds)
        needs = API | _ALL_READINGS | {"controller", "clock-controller"}
        self._stalled.advance(moment.now, paused=moment.hindrances & needs)
        if self._stalled.ran_out:
            self._findings.broken("energy", "accounts", f"they have lagged for {self._stalled}")
