apiVersion: sim.joulie.io/v1alpha1
kind: ClusterSpec
metadata: {name: hall}
spec:
  pools:
    - {name: gpu, profile: nvidia-h100-sxm-4gpu, count: 10}
    - {name: cpu, profile: intel-xeon-2s-rapl, count: 2, labels: {pool: etl}}
