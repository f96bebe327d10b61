# For test clusters only: the simulator may create and delete pods anywhere, and authenticates no
# caller. See docs/install.md; `env` takes the variables of docs/settings.md.

image:
  # No image is published yet: name a repository that holds your own build.
  repository: joulie-py
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each replaces `joulie-telemetry-sim`: in the labels and names, and in the names alone.
nameOverride: ""
fullnameOverride: ""

platform:
  # true, false, or auto to ask the cluster. See docs/platforms.md.
  openshift: auto

# 0 or 1: the simulated world lives in one process.
replicas: 1

env:
  SIM_ADDR: ":18080"
  SIM_GPU_METRICS_ADDR: ":9400"
  SIM_K8S_POD_WATCH: "true"
  SIM_NODE_SELECTOR: joulie.io/managed=true
# Wins over `env` and over all that the chart sets.
extraEnv: {}

# ConfigMaps of your own. One that is absent means the defaults.
configMaps:
  nodeClasses:
    name: joulie-simulator-node-classes
    key: node-classes.yaml
  hardwareCatalog:
    name: joulie-simulator-hardware-catalog
    key: hardware.generated.yaml
  workloadTrace:
    name: joulie-simulator-workload-trace
    key: trace.jsonl

# Keep a tree of files for each node of a cluster spec, for the joulie chart's emulated agents.
emulate:
  enabled: false
  # The spec's text, or else a ConfigMap of your own with the key cluster-spec.yaml.
  clusterSpec: ""
  clusterSpecConfigMap: ""
  # A ConfigMap of your own with local hardware profiles.
  profilesConfigMap: ""
  # The host directory of the trees, and the one node that holds it.
  root: /var/lib/joulie-hwemu
  nodeSelector:
    joulie.io/hwemu-host: "true"
  tick: 1s
  # As SIM_EXPORTERS. The ServiceMonitor scrapes each.
  exporters: []

# Where emulate mode pushes OTLP. Each endpoint is a full URL.
otel:
  metricsEndpoint: ""
  logsEndpoint: ""
  exportIntervalMillis: 10000
  resourceAttributes: {}

rbac:
  # The rights that workload runs need: true, false, or auto to follow emulate.enabled.
  workloadRuns: auto

# KWOK's Stage `pod-complete`, which ends a run's pods once their work is done. Needs KWOK's CRDs,
# and its own Stage of that name removed.
kwokStage:
  enabled: false

# Fake GPU fleets, as items of {name, spec}.
gpuModels: []
gpuPools: []

service:
  port: 80
  annotations: {}
# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels:
    release: telemetry

resources:
  requests:
    cpu: 100m
    memory: 256Mi
nodeSelector: {}
# Beside the tolerations of the guard's default taint and of the power budget's.
tolerations: []
podAnnotations: {}
podLabels: {}
extraVolumes: []
extraVolumeMounts: []
