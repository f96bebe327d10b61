"""What an operator or an owner can do about a node that stays awake, a limit or a target."""

from joulie.api.labels import CONSOLIDATE, SLEEP

_OPT_IN = f"annotate the pod {CONSOLIDATE}=true"

# By the name of a reason: the plugin's own, then those of SleepAllowed, of consolidation and
# of a DemandResponse. The messages of its other conditions have their own.
REMEDIES = {
    "Released": "Run `joulie resume`.",
    "SleepOff": "Give the nodes BMC Secrets, and set POLICY_TYPE=adaptive and ADAPTIVE_SLEEP=true.",
    "ShutdownFailed": "Check that the operating system acts on a press of the power button.",
    "NotReady": "See `kubectl describe node NAME`.",
    "HasPods": "With ADAPTIVE_CONSOLIDATE=true, the pods are moved if they fit elsewhere.",
    "NotOptedIn": f"Label the node {SLEEP}=true.",
    "NoBMCSecret": "Give the node one Secret with its BMC; `joulie bmc check NAME` says more.",
    "UUIDMismatch": "Correct the address in its Secret; `joulie bmc check NAME` says more.",
    "BMCFailed": "`joulie bmc check NAME` says more.",
    "DryRun": "Set ADAPTIVE_CONSOLIDATE=true and turn CONSOLIDATE_DRY_RUN off to make these moves.",
    "NodeOptedOut": (f"Remove {CONSOLIDATE}=false, or the autoscaler's opt-out, from the node."),
    "BackingOff": "The node's Events say what failed.",
    "GainTooSmall": "Lower CONSOLIDATE_MIN_GAIN or CONSOLIDATE_MIN_GAIN_PER_POD.",
    "PodOptedOut": "Ask the pod's owner whether its opt-out, or its policy's, is still needed.",
    "BarePod": "Run the pod under a Deployment or a StatefulSet.",
    "UnknownController": f"If its controller replaces an evicted pod, {_OPT_IN}.",
    "JobPod": f"Wait for the Job to end or, if it can start again, {_OPT_IN}.",
    "GangMember": f"Wait for the gang to end or, if it can lose a member, {_OPT_IN}.",
    "LocalData": f"If the data may be lost, {_OPT_IN}.",
    "SystemPod": f"Run it on a node that stays awake anyway or, if it may be moved, {_OPT_IN}.",
    "ToleratesTaint": "Give the pod tolerations only for the taints that it needs.",
    "LoneReplica": f"Add a replica or, if a short outage is acceptable, {_OPT_IN}.",
    "DisruptionBudget": "Make the workload's pods Ready, add a replica, or loosen the budget.",
    "SeveralBudgets": "Change the budgets' selectors so that only one has the pod.",
    "UnreadRules": "Run it on a node that stays awake anyway, or simplify its scheduling rules.",
    "MovedLately": "Wait; the pause keeps pods from being moved back and forth.",
    "Spread": "Leave it, since its replicas should stay apart, or add nodes that they may use.",
    "MoveLimit": "Wait, or raise CONSOLIDATE_MAX_MOVES_PER_DAY.",
    "WorkloadNotReady": "Find out why the workload lacks a Ready pod, as by `kubectl get events`.",
    "StuckTerminating": "See which finalizer or volume holds the pod, by `kubectl describe pod`.",
    "NoRoom": "Lower requests (see `kubectl joulie waste`), or loosen the pod's scheduling rules.",
    "OverTarget": "If that lasts, look in `kubectl joulie status` for nodes that cannot be capped.",
    "Missed": "Before the next, see by a dry run what can be shed, and allow a longer rampIn.",
    "NotJudged": "Make the window longer than rampIn and the time that a reading is averaged over.",
}
