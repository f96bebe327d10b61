# Step 3 of 3: limit every managed node, and steer new pods. No pod is evicted and no node is
# powered off until your own values, passed after this file, turn on consolidation and sleep.

observeOnly: false
pilot:
  nodeSelector: ""

policy:
  type: adaptive
  adaptive:
    # Steer new pods to the efficient nodes by soft taints, which any scheduler follows.
    standby: true

# A GPU clock ceiling saves more than a power cap. The controller plans it, and the agent writes it.
controllerManager:
  env:
    GOVERNOR_CONTROL: gpu
agent:
  env:
    GOVERNOR_WRITES: true
