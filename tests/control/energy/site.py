"""A small cluster with its accountant, in which the test states what the meters read."""

from msgspec.structs import replace

from joulie.api.twin import ControlResult, ControlStatus
from joulie.control.energy.accountant import EnergyAccountant
from joulie.control.energy.timeline import PodTimeline
from joulie.control.readings import PodUsageReadings
from tests.support.control import Cluster

MINUTE = 60.0


class Site(Cluster):
    """Each reading is the mean of the last minute."""

    def __init__(self, builds, **variables):
        super().__init__(builds, **{"ADAPTIVE_SLEEP": "false"} | variables)
        accounts, saving = self.settings.accounts, self.settings.saving
        self.timeline = PodTimeline(accounts.team_label)
        self.accountant = EnergyAccountant(
            self.state, self.timeline, self.planner.calibration, accounts, saving
        )
        self.cores, self.card_watts = {}, {}  # by pod

    def model(self, row=0):
        return self.info(row).traits.model

    def idle_processors_w(self, row=0):
        return self.model(row).idle_w - self.model(row).host_w

    def start(self, demand, row=0, namespace="a", age=3600.0, **more):
        change = self.bind(demand, row, namespace=namespace, started_at=self.now - age, **more)
        self.timeline.note(change, self.now)
        return change.new.key

    def stop(self, key):
        self.timeline.note(self.state.set_pod(key, None), self.now)

    def report(self, row, backend="nvidia-smi"):
        """The node's agent has read every limit back."""
        twin, result = self.info(row).twin, ControlResult(backend, "applied")
        status = replace(twin.status, control_status=ControlStatus(result, result, None, result))
        self.state.set_twin(self.names[row], replace(twin, status=status))

    def account(self, seconds=MINUTE, window_s=MINUTE):
        """The intervals of the time that has just passed."""
        self.step()
        usage = PodUsageReadings(self.now, window_s, self.cores, self.card_watts)
        readings = self.readings._replace(usage=usage)
        return self.accountant.account(self.now - seconds, self.now, readings, window_s)

    def watts(self):
        """Each namespace's mean watts in the last minute, and those of `idle` and the `total`."""
        (interval,) = self.account()
        joules = {**interval.rows["namespace"], "idle": interval.idle_j, "total": interval.total_j}
        return {name: each / MINUTE for name, each in joules.items()}

    def saved_w(self):
        (interval,) = self.account()
        return type(interval.saved_j)(*(each / MINUTE for each in interval.saved_j))
