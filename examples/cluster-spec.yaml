# Five emulated machines in two cooling zones; see docs/simulator/emulator.md.
#   joulie sandbox up --spec examples/cluster-spec.yaml
apiVersion: sim.joulie.io/v1alpha1
kind: ClusterSpec
metadata:
  name: lab
spec:
  defaults:
    labels: {joulie.io/managed: "true"}
    baseLoad: {cpuUtil: 0.7, gpuUtil: 0.9}
  facility:
    coolingZones:
      - {name: cold-aisle}
      - {name: back-room, offsetC: 4}
  pools:
    - {name: web, profile: intel-xeon-2s-rapl, count: 2, rack: r1, coolingZone: cold-aisle}
    - {name: epyc, profile: amd-epyc-2s-hsmp, count: 1, rack: r1, coolingZone: cold-aisle}
    - {name: gpu, profile: nvidia-h100-sxm-4gpu, count: 2, rack: r2, coolingZone: back-room}
  faults:
    - {kind: driverReload, node: gpu-1, after: 5m}
