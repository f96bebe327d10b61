"""The policies that replay can run: those of the registry, and others made of their settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from joulie.control.budgets.planner import BudgetPlanner
from joulie.control.policies.adaptive.scorer import RECOMMENDED_WEIGHT
from joulie.control.policy import Scorer
from joulie.control.registry import DEFAULT_POLICY, POLICIES, PolicyEntry
from joulie.sim.replay.rivals import EqualSplit, IdleTimeout, LeastWatts, MostEfficient, Uncapped
from joulie.sim.replay.settings import Installation, ReplaySettings

BASELINE = "none"
ADAPTIVE, ADAPTIVE_AWAKE = "adaptive", "adaptive-awake"
ADAPTIVE_DEFAULTS = "adaptive-defaults"  # as the chart installs it, given only `policy.type`
ADAPTIVE_PRESET = "adaptive-everywhere"  # as the chart's presets/everywhere.yaml installs it
ADAPTIVE_NO_EXTENDER = "adaptive-no-extender"  # steered by taints alone
ADAPTIVE_NO_SIGNALS = "adaptive-no-signals"  # every workload has the bound
RIVALS = ("binpack", "binpack-sleep", "prefer-sleep", "wao", "clock80")
# Both leave placement to stock kube-scheduler, and set no caps but the budgets' ceilings.
BUDGETS_ONLY, EQUAL_SPLIT = "budgets-only", "equal-split"
# For each lever, the adaptive policy without it.
WITHOUT = {
    "pool": "adaptive-no-pool",
    "caps": "adaptive-no-caps",
    "placement": "adaptive-no-placement",
    "sleep": ADAPTIVE_AWAKE,
    "consolidation": "adaptive-no-consolidation",
    "per-gpu": "adaptive-no-per-gpu",
    "signals": ADAPTIVE_NO_SIGNALS,
}
_SWITCHES = {lever: f"ADAPTIVE_{lever.upper()}" for lever in WITHOUT} | {
    "consolidation": "ADAPTIVE_CONSOLIDATE",
    "per-gpu": "ADAPTIVE_PER_GPU",
}
# Run only to measure the levers, so the tables of policies leave them out.
ABLATIONS = tuple(policy for policy in WITHOUT.values() if policy != ADAPTIVE_AWAKE)

_CLOCK_CONTROL = {"GOVERNOR_CONTROL": "gpu", "GOVERNOR_WRITES": "true"}
_EVERY_LEVER = {"ADAPTIVE_SLEEP": "true", "ADAPTIVE_CONSOLIDATE": "true", **_CLOCK_CONTROL}
_NO_MANAGED_NODES = {"NODE_SELECTOR": "sim.joulie.io/no-such-label"}
_FULL_POWER = {
    "CPU_PERFORMANCE_CAP_PCT_OF_MAX": "100",
    "GPU_PERFORMANCE_CAP_PCT_OF_MAX": "100",
    "CPU_WRITE_ABSOLUTE_CAPS": "false",
    "PERFORMANCE_CAP_WATTS": "5000",
    "GOVERNOR_CONTROL": "off",
}


@dataclass(frozen=True)
class ReplayPolicy:
    """The policy type, variables and scheduler that one name of `--policies` stands for."""

    policy_type: str = DEFAULT_POLICY
    preset: Mapping[str, str] = field(default_factory=dict)  # variables that `--set` may change
    fixed: Mapping[str, str] = field(default_factory=dict)  # those that make it what it is
    has_extender: bool = True
    scrapes_workloads: bool = True
    # The rest is for rivals, which cannot be installed.
    entry: PolicyEntry | None = None
    packs: bool = False  # kube-scheduler scores by MostAllocated
    budget_planner: type[BudgetPlanner] = BudgetPlanner

    @property
    def manages_nodes(self) -> bool:
        """Whether Joulie does anything under it beside keeping budgets."""
        return self.fixed != _NO_MANAGED_NODES

    @property
    def installable(self) -> bool:
        """Whether the chart can install it."""
        return self.manages_nodes and self.entry is None

    def installation(self, settings: ReplaySettings) -> Installation:
        """The services' settings under this policy."""
        variables = {"POLICY_TYPE": self.policy_type, **self.preset}
        installation = Installation.of({**variables, **settings.variables, **self.fixed})
        installation = replace(installation, scrapes_workloads=self.scrapes_workloads)
        if self.entry is None:
            return installation if self.has_extender else replace(installation, extender_weight=0)
        return replace(
            installation,
            controller=replace(installation.controller, policy=self.entry),
            extender=replace(installation.extender, policy=self.entry),
            extender_weight=self.entry.extender_weight,
        )


def usual_policies() -> tuple[str, ...]:
    """The names that `--policies all` stands for, with the baseline first and the slowest last."""
    others = (name for name in POLICIES if name != ADAPTIVE)
    adaptive = ADAPTIVE_DEFAULTS, ADAPTIVE_PRESET, ADAPTIVE_AWAKE, ADAPTIVE_NO_EXTENDER, ADAPTIVE
    return (BASELINE, *others, *RIVALS, *adaptive)


def replay_policy(name: str, settings: ReplaySettings) -> ReplayPolicy:
    """Look a policy up by its name in `--policies`. Raises `KeyError` on an unknown one.

    - `none` is the stock kube-scheduler without limits. It always runs.
    - `adaptive` is the adaptive policy with the extender, sleep, consolidation and GPU clock
      control, none of which the chart turns on by default.
    - `adaptive-awake` is `adaptive` without sleep. It still evicts pods to pack them.
    - `adaptive-no-extender` is `adaptive` with the stock scheduler, steered by taints.
    - `adaptive-everywhere` is what the chart's preset `everywhere` installs. It has GPU clock
      control and steers by taints, but neither evicts pods nor powers nodes off.
    - `adaptive-defaults` is the adaptive policy as the chart installs it, given only `policy.type`.
      It has no sleep, clock control, extender or readings of workloads.
    - `static_partition`, `queue_aware_v1` and `rule_swap_v1` are the fixed-cap policies.
    - `clock80` is `static_partition` with an 80 % clock ceiling in place of the GPU cap.
    - `binpack` is kube-scheduler with MostAllocated, and GPUs weighted 5 to 1.
    - `binpack-sleep` is `binpack`, and a node sleeps once it has been empty for
      `BINPACK_SLEEP_AFTER`. It keeps no spare room.
    - `prefer-sleep` is `binpack-sleep` with a fixed preference for the hardware that does the most
      work for its watts. It is the strongest simple rival.
    - `wao` sends each pod where the catalogue predicts the least increase in watts.
    - `budgets-only` is the stock scheduler under the ceilings of the power budgets.
    - `equal-split` gives each node a fixed, equal share of a budget instead.
    - `adaptive-no-pool`, `adaptive-no-caps`, `adaptive-no-placement`, `adaptive-no-consolidation`,
      `adaptive-no-per-gpu` and `adaptive-no-signals` each lack one lever, and run with `--levers`.

    `--set` cannot undo what defines a policy, so `adaptive-awake` never sleeps. With power budgets
    or grid events, only a few policies run unless `--policies` names more.
    """
    idle_timeout = {
        "ADAPTIVE_SLEEP": "true",
        "SLEEP_AFTER": f"{settings.scheduler.binpack_sleep_after:f}s",
        "SLEEP_HOLD_PER_POD": "0s",
    }
    policies = {
        **{policy_type: ReplayPolicy(policy_type) for policy_type in POLICIES},
        ADAPTIVE: ReplayPolicy(ADAPTIVE, _EVERY_LEVER),
        ADAPTIVE_DEFAULTS: ReplayPolicy(ADAPTIVE, has_extender=False, scrapes_workloads=False),
        ADAPTIVE_PRESET: ReplayPolicy(
            ADAPTIVE, _CLOCK_CONTROL, {"ADAPTIVE_STANDBY": "true"}, has_extender=False
        ),
        ADAPTIVE_NO_EXTENDER: ReplayPolicy(
            ADAPTIVE, _EVERY_LEVER, {"ADAPTIVE_STANDBY": "true"}, has_extender=False
        ),
        **{
            without: ReplayPolicy(ADAPTIVE, _EVERY_LEVER, {_SWITCHES[lever]: "false"})
            for lever, without in WITHOUT.items()
        },
        # The clock ceiling takes the place of the GPU cap.
        "clock80": ReplayPolicy(preset=_CLOCK_CONTROL, fixed={"GPU_ECO_CAP_PCT_OF_MAX": "100"}),
        BASELINE: ReplayPolicy(fixed=_NO_MANAGED_NODES),
        BUDGETS_ONLY: ReplayPolicy(fixed=_NO_MANAGED_NODES),
        EQUAL_SPLIT: ReplayPolicy(fixed=_NO_MANAGED_NODES, budget_planner=EqualSplit),
        "binpack": ReplayPolicy(fixed=_NO_MANAGED_NODES, packs=True),
        "binpack-sleep": ReplayPolicy(
            fixed=_FULL_POWER | idle_timeout,
            entry=PolicyEntry(name, IdleTimeout, Scorer),
            packs=True,
        ),
        "prefer-sleep": ReplayPolicy(
            fixed=_FULL_POWER | idle_timeout,
            entry=PolicyEntry(name, IdleTimeout, MostEfficient, RECOMMENDED_WEIGHT),
            packs=True,
        ),
        "wao": ReplayPolicy(
            fixed=_FULL_POWER, entry=PolicyEntry(name, Uncapped, LeastWatts, RECOMMENDED_WEIGHT)
        ),
    }
    return policies[name]
