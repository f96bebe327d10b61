apiVersion: sim.joulie.io/v1alpha1
kind: ClusterSpec
metadata:
  name: lab
spec:
  defaults:
    kwok: true
    labels: {joulie.io/managed: "true"}
    annotations: {example.com/owner: lab}
    baseLoad: {cpuUtil: 0.5}
  facility:
    ambientC: 18
    coolingZones:
      - {name: back-room, offsetC: 4}
  pools:
    - name: web
      profile: intel-xeon-2s-rapl
      count: 1
      rack: r1
      taints: [{key: example.com/web, effect: PreferNoSchedule}]
    - name: gpu
      profile: lab-l40s
      count: 2
      prefix: train
      startIndex: 1
      coolingZone: back-room
      labels: {team: ml}
      overrides: {gpus: {persistenceMode: enabled}}
  faults:
    - {kind: gpuLost, node: train-2, gpu: 1, after: 5m, duration: 1m}
