"""The promises to Jobs: a held one starts in time, a suspended one resumes, and none is lost."""

from joulie.api import labels
from joulie.api.times import parse_duration, parse_time
from tests.faults import truth
from tests.faults.deadlines import API, PROMISED_SECONDS, Deadline
from tests.faults.pods import WAIT_IN_DEADLINES


class JobWatch:
    """Goes by `spec.suspend`, and by the annotations that the Job's author wrote."""

    def __init__(self, findings):
        self._findings = findings
        self._started = set()
        self._held, self._suspended = {}, {}  # the deadline of each, once it has begun

    def look(self, moment):
        objects = moment.objects
        self._started &= objects.jobs.keys()
        for name in objects.owed_jobs - objects.jobs.keys():
            self._findings.broken("lost Job", name, "it is gone")
        # Joulie goes by its own clock, and says so.
        paused = moment.hindrances & (API | {"controller"}) or moment.controller_ahead < 0
        for name, job in objects.jobs.items():
            notes = job["metadata"].get("annotations", {})
            if truth.has_condition(job, "Failed"):
                self._findings.broken("lost Job", name, "it has failed")
            if not job["spec"]["suspend"]:
                self._runs(name, job, moment)
            elif labels.START_WITHIN in notes and name not in self._started:
                self._is_held(name, job, moment, paused)
            elif labels.SUSPENDABLE in notes:
                self._is_suspended(name, moment, paused)
            else:
                self._findings.broken("lost Job", name, "it is suspended without having opted in")

    def _runs(self, name, job, moment):
        counts, delays = self._findings.counts, self._findings.delays
        if name not in self._started and labels.START_WITHIN in job["metadata"]["annotations"]:
            delays["Job held"].append(moment.now - _created_at(job))
            counts["Jobs started late, with or without an excuse"] += moment.now > _due_at(job)
        if deadline := self._suspended.pop(name, None):
            delays["Job resumed after its window"].append(deadline.age)
        self._started.add(name)
        self._held.pop(name, None)

    def _is_held(self, name, job, moment, paused):
        """Its last seconds are a deadline, so only an outage in those can excuse a late start."""
        seconds = self._findings.deadline
        if moment.now >= _due_at(job) - PROMISED_SECONDS:
            deadline = self._held.setdefault(name, Deadline(moment.now, seconds))
            deadline.advance(moment.now, paused=paused)
            if deadline.ran_out:
                late = moment.now - _due_at(job)
                self._findings.broken("late Job", name, f"still held {late:.1f} s after its time")

    def _is_suspended(self, name, moment, paused):
        self._findings.counts["Jobs suspended"] += name not in self._suspended
        self._suspended.setdefault(name, None)
        windows = moment.objects.windows
        if self._suspended[name] or not any(start <= moment.now < end for start, end in windows):
            seconds = WAIT_IN_DEADLINES * self._findings.deadline
            deadline = self._suspended[name] or Deadline(moment.now, seconds, 2 * seconds)
            self._suspended[name] = deadline
            deadline.advance(moment.now, paused=paused)
            if deadline.ran_out:
                self._findings.broken("lost Job", name, f"still suspended after {deadline}")


def _created_at(job):
    return parse_time(job["metadata"]["creationTimestamp"])


def _due_at(job):
    return _created_at(job) + parse_duration(job["metadata"]["annotations"][labels.START_WITHIN])
