# See docs/install.md. Each `env` takes the variables of docs/settings.md.

# Measure and plan, but write no limit, governor or taint and power no node off.
observeOnly: false

# The full image serves every component; a component's own `image` overrides these keys.
image:
  # No image is published yet: name a repository that holds your own build.
  repository: joulie-py
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each replaces `joulie`: in the labels and names, and in the names alone. A cluster takes one
# release, so the release's name is in neither.
nameOverride: ""
fullnameOverride: ""

# See docs/platforms.md. Each is true, false, or auto to ask the cluster.
platform:
  # Leave the user's id to OpenShift, and let the agent use the privileged SCC.
  openshift: auto
  # The ResourceQuota that GKE demands for the system priority classes.
  priorityQuota: auto

# The guard's config.taintKey, if you changed it. The pods here tolerate these keys and the default
# one, so that Joulie can start, and be uninstalled, while every node is overloaded.
guardTaintKeys: []

# For the controller and the extender alike. A key that is left out keeps its variable's default.
policy:
  # POLICY_TYPE, such as queue_aware_v1 or adaptive. files/policies.yaml lists them all.
  type: static_partition
  # PERFORMANCE_NAMESPACES: those that may have performance pods, like [prod, team-*]. Empty: all.
  performanceNamespaces: []
  # ADAPTIVE_*, such as `maxSlowdown: 5%` for ADAPTIVE_MAX_SLOWDOWN, standbyPerMinute or spreadNodes.
  # For GPU workloads: `signals: true`, `gpuUsage: true` and `signalWindow: 4m`; see docs/slowdown.md.
  adaptive:
    # Steer any scheduler by taints, with no extender; see docs/standby.md.
    standby: false
    # Empty nodes by evicting their pods; see docs/consolidation.md. It grants the right to evict.
    consolidate: false
  # CONSOLIDATE_*, such as `dryRun: true`, `maxNodes: 1` or `hours: [{start: "22:00", end: "06:00"}]`.
  consolidate: {}
  # SLEEP_*, such as `after: 30m` for SLEEP_AFTER, or `minAwake: [{selector: pool=gpu, nodes: 2}]`.
  sleep:
    # Lets the controller and the uninstall hook read the Secrets of this namespace.
    enabled: false
  # WAKE_*.
  wake: {}
  # SIGNAL_*: namespaceLabel, podLabel, and `clusterLabels: cluster=prod` for a shared Prometheus.
  signal: {}

# The energy accounts; see docs/energy.md. Each key sets an ENERGY_* variable, and one that is left
# out keeps its default. Without a price or a carbon intensity, only energy is counted.
energy: {}
  # accounts: true
  # teamLabel: example.com/team
  # timeZone: Europe/Zurich
  # currency: CHF
  # price: 0.21
  # tariff: [{start: "07:00", end: "20:00", days: [Mon, Tue], months: [1, 2], price: 0.32}]
  ## In place of those two:
  # priceQuery: max(day_ahead_price)
  # priceUnit: MWh
  # pue: 1.4
  # pueQuery: max(facility_pue)
  # carbonIntensity: 120
  # carbonKind: location-based
  # storeInterval: 1m
  # retentionDays: 400
  # detailDays: 35
  ## The chart sets these two from observeOnly, the policy's switches and the extender.
  # whatIf: false
  # levers: [limits, sleep, placement, consolidation]

# Starts the Jobs that may wait in their cheapest or cleanest hour; see docs/deferral.md.
deferral:
  # It grants the right to patch Jobs. observeOnly leaves it on, or those Jobs would never start.
  enabled: false
  ## DEFERRAL_GOAL, price or carbon, and DEFERRAL_JOB_DURATION.
  # goal: price
  # jobDuration: 4h

# What deferral goes by; see docs/forecasts.md. Without `price` it goes by energy.tariff.
forecasts: {}
  ## PRICE_FORECAST and CARBON_FORECAST. Either may also be a URL, or configmap:NAME/KEY, which lets
  ## the controller read that ConfigMap of this namespace.
  # price: energy-charts:DE-LU
  # carbon: carbon-intensity-gb
  ## PRICE_FORECAST_UNIT and FORECAST_INTERVAL.
  # priceUnit: MWh
  # interval: 30m

# A DemandResponse needs no switch; see docs/demand-response.md.
demandResponse:
  # Let it suspend the Jobs that have opted in. It grants the right to patch Jobs.
  suspendJobs: false

agent:
  # daemonset: on each managed node. pool: a few agents control many nodes over HTTP.
  # emulated: one for each node that the simulator emulates. none: no agent.
  mode: daemonset
  # In mode daemonset, `repository` may name the smaller node image, such as joulie-py-node. A
  # packaged chart chooses it by itself, unless a repository or a tag is set here or above.
  image: {}
  env: {}
  service:
    enabled: true
    # With hostNetwork this port must be free on every node.
    port: 8080
    annotations: {}
  # A cap has to be lifted when the node is at its busiest. So there is no CPU limit, and the request
  # is well above the usual use: on a full node it is all the CPU that the agent gets.
  resources:
    requests:
      cpu: 100m
      memory: 64Mi
    limits:
      memory: 512Mi
  podAnnotations: {}
  podLabels: {}

  # Mode daemonset only.
  hostNetwork: true
  privileged: true
  priorityClassName: system-node-critical
  # The host directory that keeps the journal of original limits.
  stateDir: /var/lib/joulie
  # The kubelet's API that tells which pod holds which GPU. Without it a node's GPUs share one limit.
  podResources:
    enabled: true
    # The kubelet's --root-dir.
    kubeletRoot: /var/lib/kubelet
  # Set to a label such as nvidia.com/gpu.present, only nodes where it is "true" get GPU access, in a
  # second DaemonSet.
  runtimeClassNodeLabel: ""
  # For the NVIDIA GPU Operator; see docs/platforms.md. A node that one of the last two keeps from
  # the second DaemonSet gets an agent without GPU access, which still caps its CPUs.
  gpuOperator:
    # The Operator has cdi.nriPluginEnabled: ask for the GPUs by annotation, with no RuntimeClass.
    nri: false
    # Select nvidia.com/gpu.deploy.client, so that the Operator stops the pod for a driver upgrade.
    stopWithDriver: false
    # A label that a node has only once its driver works, such as nvidia.com/gpu.count.
    driverLabel: ""
  daemonset:
    nodeSelector:
      joulie.io/managed: "true"
    # How many agents a rollout may have down, as a number or a percentage. Sleeping nodes count.
    # Empty: 10%, and as many more as `helm upgrade` finds asleep, which `helm template` cannot see.
    maxUnavailable: ""

  # Modes daemonset and emulated. A list of your own replaces this one, and gets the power
  # budget's toleration added.
  tolerations:
    - operator: Exists
  runtimeClassName: ""
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

  pool:
    # One pod serves each shard, so these two are equal.
    replicas: 2
    shards: 2
    # The nodes to control, and where the pods run.
    nodeSelector: joulie.io/managed=true
    podNodeSelector: {}

  emulated:
    # The simulator's `emulate.root`, and the node that holds it.
    root: /var/lib/joulie-hwemu
    hostNodeSelector:
      joulie.io/hwemu-host: "true"
    path: /emu/bin:/usr/local/bin:/usr/bin:/bin
    # Items of {name, profile, devNvidiactl, extraVolumes, extraVolumeMounts}.
    nodes: []

# Also taken under its older name, `operator`, whose keys win.
controllerManager:
  image: {}
  env:
    NODE_SELECTOR: joulie.io/managed=true
    NODE_POWER_SOURCE: prometheus
    PROMETHEUS_ADDRESS: http://prometheus-operated.monitoring:9090
    # For meters at the wall, add HOST_POWER_QUERY, or `HOST_POWER_BMC: true`, which lets the
    # controller read the Secrets of this namespace; see docs/energy.md.
  # More than one needs leaderElection.
  replicas: 1
  leaderElection:
    enabled: false
  service:
    enabled: true
    port: 8081
    annotations: {}
  # Enough for 5,000 nodes and 50,000 pods with everything on.
  resources:
    requests:
      cpu: 250m
      memory: 512Mi
    limits:
      memory: 1Gi
  priorityClassName: system-cluster-critical
  # The uninstall hooks take these two as well.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  # For PROMETHEUS_BEARER_TOKEN_FILE and PROMETHEUS_CA_FILE, say.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

schedulerExtender:
  # It has no effect until kube-scheduler is told of it; the install notes show how.
  enabled: false
  image: {}
  env: {}
  port: 9876
  metricsPort: 9877
  replicas: 1
  # A fixed address, for a scheduler that cannot resolve Services.
  clusterIP: ""
  service:
    annotations: {}
  # A Secret of type kubernetes.io/tls. With it `port` serves HTTPS.
  tlsSecretName: ""
  # Limits who may call the extender. Both lists hold a NetworkPolicy's peers.
  networkPolicy:
    enabled: false
    # Who may use `port`. kube-scheduler usually runs on its host's network, so give the addresses
    # from which the control plane's nodes reach pods, like `- ipBlock: {cidr: 10.0.0.0/28}`.
    schedulers: []
    # Who may use `metricsPort`. Empty: everyone.
    scrapers: []
  # Also makes the update strategy Recreate, as two pods cannot share a host's port.
  hostNetwork: false
  nodeName: ""
  resources:
    requests:
      cpu: 100m
      memory: 192Mi
    limits:
      memory: 1Gi
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  # Beside those of the control plane's, the guard's and the power budget's taints.
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}

# A ConfigMap of your own that extends or replaces the built-in hardware catalogue.
hardwareCatalog:
  enabled: false
  configMapName: joulie-hardware-catalog
  key: hardware.yaml
  mountPath: /etc/joulie-catalog

# Confines each agent to its own node's objects, and the controller to the Jobs that have opted in.
# Needs Kubernetes 1.30.
admissionPolicy:
  enabled: true

# Adds WorkloadPolicies to the roles view, edit and admin, so that tenants can write their own.
tenantRoles:
  enabled: true

uninstall:
  # How long `joulie release` waits for the nodes. Keep it below Helm's --timeout.
  timeout: 4m

# These two need the Prometheus Operator, and the labels that its Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  # Empty: the release's.
  namespace: ""
  labels: {}

grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
