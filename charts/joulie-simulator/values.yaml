# For test clusters only: the simulator may create and delete pods anywhere, and authenticates no
# caller.
# `make generate` turns the comments of this file into docs/reference/values.md.
# A key that is commented out is optional, and shows an example. A name in capitals beside a key is
# the variable that it sets, which docs/reference/settings.md explains.

image:
  # The repository of the full image.
  # No image is published yet, so name a repository that holds your own build.
  repository: joulie-py
  # The image's tag. If it is empty, the chart's `appVersion` is used.
  tag: ""
  # When the kubelet pulls the image.
  pullPolicy: IfNotPresent
# The Secrets with which the pod pulls its image, as a list like `[{name: registry}]`.
imagePullSecrets: []

# Replaces `joulie-telemetry-sim` in the labels and names of the chart's objects.
nameOverride: ""
# Replaces `joulie-telemetry-sim` in the names, and leaves the labels as they are.
fullnameOverride: ""

platform:
  # Let OpenShift choose the user's id. With `auto`, the chart asks the cluster whether it is
  # OpenShift.
  openshift: auto

# The number of pods, which is 0 or 1, because the simulated world lives in one process.
replicas: 1

# The simulator's variables, as a map.
env:
  SIM_ADDR: ":18080"
  SIM_GPU_METRICS_ADDR: ":9400"
  SIM_K8S_POD_WATCH: "true"
  SIM_NODE_SELECTOR: joulie.io/managed=true
# More variables, as a map. They win over `env` and over all that the chart sets.
extraEnv: {}

# These values name ConfigMaps of your own. If one does not exist, the simulator uses its defaults.
configMaps:
  nodeClasses:
    # The ConfigMap that holds the node classes.
    name: joulie-simulator-node-classes
    # The key of the node classes in that ConfigMap.
    key: node-classes.yaml
  hardwareCatalog:
    # The ConfigMap that holds a hardware catalogue.
    name: joulie-simulator-hardware-catalog
    # The key of the catalogue in that ConfigMap.
    key: hardware.generated.yaml
  workloadTrace:
    # The ConfigMap that holds a trace to submit at the start. It is not read with `emulate.enabled`.
    name: joulie-simulator-workload-trace
    # The key of the trace in that ConfigMap.
    key: trace.jsonl

emulate:
  # Keep a tree of files for each node of a cluster spec, on which the emulated agents of the chart
  # `joulie` work.
  enabled: false
  # The text of the cluster spec. Give it with `--set-file`.
  clusterSpec: ""
  # In place of `clusterSpec`, a ConfigMap of your own with the key `cluster-spec.yaml`.
  clusterSpecConfigMap: ""
  # A ConfigMap of your own with local hardware profiles.
  profilesConfigMap: ""
  # The host directory in which the trees are kept.
  root: /var/lib/joulie-hwemu
  # The labels of the one real node that holds that directory.
  nodeSelector:
    joulie.io/hwemu-host: "true"
  tick: 1s # SIM_EMULATE_TICK
  # The ServiceMonitor scrapes each of them.
  exporters: [] # SIM_EXPORTERS
  # This key is accepted, and has no effect.
  #receiverGate: false
  # The simulator has no FUSE mode, so the chart refuses `true`.
  #fuse: false

otel:
  # The full URL to which the emulator pushes its metrics over OTLP.
  metricsEndpoint: ""
  # The full URL to which the emulator pushes its logs over OTLP.
  logsEndpoint: ""
  # The milliseconds between two pushes of metrics.
  exportIntervalMillis: 10000
  # More attributes for each resource that is pushed, as a map.
  resourceAttributes: {}

rbac:
  # Give the simulator the rights that workload runs need. With `auto`, it has them only with
  # `emulate.enabled`.
  workloadRuns: auto

kwokStage:
  # Create KWOK's Stage `pod-complete`, which ends a run's pods once their work is done. Install
  # KWOK's CRDs first, and remove its own Stage of that name.
  enabled: false

# The GPUModels to create, as items with a `name` and a `spec`.
gpuModels: []
# The GPUPools to create, as items with a `name` and a `spec`.
gpuPools: []

service:
  # The Service's port for the simulator's routes and metrics.
  port: 80
  # Annotations for the Service.
  annotations: {}
serviceMonitor:
  # Create a ServiceMonitor. It needs the Prometheus Operator.
  enabled: false
  # The time between scrapes.
  interval: 30s
  # The labels by which your Prometheus selects ServiceMonitors.
  labels:
    release: telemetry

# The simulator's requests and limits.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
# The labels of the nodes on which the simulator may run.
nodeSelector: {}
# More tolerations. The simulator always tolerates the guard's default taint and a power budget's.
tolerations: []
# Annotations for the simulator's pod.
podAnnotations: {}
# Labels for the simulator's pod.
podLabels: {}
# More volumes for the pod.
extraVolumes: []
# More volume mounts for the container.
extraVolumeMounts: []
