# Helm values written by joulie replay, formatVersion 1
# Policy: adaptive
# The next replay into this directory replaces or removes this file.
#
# Give it to the chart `joulie` with --values. To get what was replayed, you must also:
# - Set image.repository to your build of the image.
# - Label the nodes joulie.io/managed=true.
# - Annotate the pods that must stay fast with joulie.io/workload-class: performance.
# - Add the extender to kube-scheduler's configuration as Helm's notes show, with weight: 10.
# - Set controllerManager.env.PROMETHEUS_ADDRESS to a Prometheus that has node power.
# - Label the nodes that may sleep joulie.io/sleep=true, and give each a Secret labelled
#   joulie.io/bmc=true in the release's namespace.
# - Run the controller on a node outside the replayed fleet, since its own node never sleeps.
# - Apply the replay's budgets as PowerBudgets, and the node labels that they select by.

policy:
  type: adaptive
  sleep:
    enabled: true
controllerManager:
  env:
    ADAPTIVE_MAX_SLOWDOWN: "5%"
    GOVERNOR_CONTROL: "gpu"
schedulerExtender:
  enabled: true
agent:
  env:
    GOVERNOR_WRITES: "true"
