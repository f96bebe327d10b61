# Step 2 of 3: limit only the nodes labelled joulie.io/enforce=true, and go on measuring all.
# Standby waits for the next step. Pass your own values after this file.

observeOnly: false
pilot:
  nodeSelector: joulie.io/enforce=true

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
