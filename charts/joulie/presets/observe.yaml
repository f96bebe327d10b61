# Step 1 of 3: measure every managed node, and estimate what everywhere.yaml would save.
# No limit or taint is written. Pass your own values after this file.

observeOnly: true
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
