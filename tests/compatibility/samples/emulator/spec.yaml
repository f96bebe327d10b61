apiVersion: sim.joulie.io/v1alpha1
kind: ClusterSpec
metadata: {name: lab}
spec:
  facility: {amplitudeC: 0}
  pools:
    - {name: web, profile: intel-xeon-2s-rapl, count: 1, rack: r1}
    - {name: gpu, profile: nvidia-h100-sxm-4gpu, count: 1, rack: r2}
