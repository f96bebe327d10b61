# `make generate` turns the comments of this file into docs/reference/values.md.
# A key that is commented out is optional, and shows an example. A name in capitals beside a key is
# the variable that it sets, which docs/reference/settings.md explains.

# Measure and plan, but write no limit, governor or taint, evict no pod, suspend no Job and power no
# node off. The energy accounts then estimate what the other values would save.
observeOnly: false

# The second step after observing; see docs/guides/pilot.md.
pilot:
  # Limit only the managed nodes that match this label selector, and just measure the others. While
  # it is set, standby, sleep, evictions and the suspension of Jobs are held off. Empty: no pilot.
  nodeSelector: ""

# The full image serves every component; a component's own `image` overrides these keys.
image:
  # The repository of the full image.
  # No image is published yet, so name a repository that holds your own build.
  repository: joulie-py
  # The image's tag. If it is empty, the chart's `appVersion` is used.
  tag: ""
  # When the kubelet pulls the image.
  pullPolicy: IfNotPresent
# The Secrets with which every pod pulls its image, as a list like `[{name: registry}]`.
imagePullSecrets: []

# Replaces `joulie` in the labels and names of the chart's objects. A cluster takes only one
# release, so the names do not include the release's name.
nameOverride: ""
# Replaces `joulie` in the names, and leaves the labels as they are.
fullnameOverride: ""

platform:
  # Let OpenShift choose the user's id, and let the agent use the privileged SCC. With `auto`, the
  # chart asks the cluster whether it is OpenShift.
  openshift: auto
  # Create the ResourceQuota that GKE demands for the system priority classes. With `auto`, the
  # chart asks the cluster whether it is GKE.
  priorityQuota: auto

# If you changed the guard's `config.taintKey`, list it here, because this chart cannot see the
# guard's values. Joulie's pods tolerate these keys and the default one, so that they can start,
# and be uninstalled, while every node is overloaded.
guardTaintKeys: []

# These values choose how nodes are planned. They apply to the controller and the extender alike.
policy:
  type: static_partition # POLICY_TYPE
  # The namespaces whose pods may be performance pods or state a slowdown limit, as a list like
  # `[prod, team-*]`. An empty list allows all. It sets `PERFORMANCE_NAMESPACES`.
  performanceNamespaces: []
  adaptive:
    standby: false # ADAPTIVE_STANDBY
    #standbyPerMinute: 120 # ADAPTIVE_STANDBY_PER_MINUTE
    # The chart then gives the controller the right to evict pods.
    consolidate: false # ADAPTIVE_CONSOLIDATE
    #maxSlowdown: 5% # ADAPTIVE_MAX_SLOWDOWN
    #caps: true # ADAPTIVE_CAPS
    #perGpu: true # ADAPTIVE_PER_GPU
    #pool: true # ADAPTIVE_POOL
    #poolHold: 5m # ADAPTIVE_POOL_HOLD
    #placement: true # ADAPTIVE_PLACEMENT
    #spreadNodes: 3 # ADAPTIVE_SPREAD_NODES
    #gpuUsage: true # ADAPTIVE_GPU_USAGE
    #signals: true # ADAPTIVE_SIGNALS
    #signalWindow: 4m # ADAPTIVE_SIGNAL_WINDOW
  consolidate: {}
    #dryRun: true # CONSOLIDATE_DRY_RUN
    #minGain: 50 # CONSOLIDATE_MIN_GAIN
    #minGainPerPod: 3 # CONSOLIDATE_MIN_GAIN_PER_POD
    #maxNodes: 1 # CONSOLIDATE_MAX_NODES
    #maxMovesPerDay: 100% # CONSOLIDATE_MAX_MOVES_PER_DAY
    #hours: [{start: "22:00", end: "06:00"}] # CONSOLIDATE_HOURS
    #timeout: 15m # CONSOLIDATE_TIMEOUT
  sleep:
    # The chart then lets the controller and the uninstall hook read the Secrets of its namespace.
    enabled: false # ADAPTIVE_SLEEP
    #after: 30m # SLEEP_AFTER
    #recheck: 30s # SLEEP_RECHECK
    #spare: 1 # SLEEP_SPARE
    #holdPerPod: 2h # SLEEP_HOLD_PER_POD
    #minAwake: [{selector: pool=gpu, nodes: 2, start: "08:00", end: "18:00"}] # SLEEP_MIN_AWAKE
    #timeout: 15m # SLEEP_TIMEOUT
    #maxDuration: 336h # SLEEP_MAX_DURATION
    #maxCyclesPerDay: 6 # SLEEP_MAX_CYCLES_PER_DAY
    #maxPctPerMinute: 5 # SLEEP_MAX_PCT_PER_MINUTE
  wake: {}
    #maxPctPerMinute: 20 # WAKE_MAX_PCT_PER_MINUTE
  signal: {}
    #namespaceLabel: namespace # SIGNAL_NAMESPACE_LABEL
    #podLabel: pod # SIGNAL_POD_LABEL
    #clusterLabels: cluster=prod # SIGNAL_CLUSTER_LABELS

# These values set up the energy accounts. Without a price or a carbon intensity, only energy is
# counted. The chart sets `whatIf` and `levers` by itself, from `observeOnly`, the policy's switches
# and the extender.
energy: {}
  #accounts: true # ENERGY_ACCOUNTS
  #teamLabel: example.com/team # ENERGY_TEAM_LABEL
  #timeZone: Europe/Zurich # ENERGY_TIME_ZONE
  #currency: CHF # ENERGY_CURRENCY
  #price: 0.21 # ENERGY_PRICE
  #tariff: [{start: "07:00", end: "20:00", days: [Mon], months: [1], price: 0.32}] # ENERGY_TARIFF
  #priceQuery: max(day_ahead_price) # ENERGY_PRICE_QUERY
  #priceUnit: MWh # ENERGY_PRICE_UNIT
  #pue: 1.4 # ENERGY_PUE
  #pueQuery: max(facility_pue) # ENERGY_PUE_QUERY
  #carbonIntensity: 120 # ENERGY_CARBON_INTENSITY
  #carbonKind: location-based # ENERGY_CARBON_KIND
  #storeInterval: 1m # ENERGY_STORE_INTERVAL
  #retentionDays: 400 # ENERGY_RETENTION_DAYS
  #detailDays: 35 # ENERGY_DETAIL_DAYS
  #whatIf: false # ENERGY_WHAT_IF
  #levers: [limits, sleep, placement, consolidation] # ENERGY_LEVERS

deferral:
  # The chart then gives the controller the right to patch Jobs. `observeOnly` leaves deferral on,
  # because held Jobs would otherwise never start.
  enabled: false # DEFERRAL
  #goal: price # DEFERRAL_GOAL
  #jobDuration: 4h # DEFERRAL_JOB_DURATION

# These values name the forecasts by which deferral chooses an hour. If one names a ConfigMap, the
# chart lets the controller read it in the release's namespace. The chart limits no egress; if you
# do, let the controller reach these sources.
forecasts: {}
  #price: energy-charts:DE-LU # PRICE_FORECAST
  #priceUnit: MWh # PRICE_FORECAST_UNIT
  #carbon: carbon-intensity-gb # CARBON_FORECAST
  #interval: 30m # FORECAST_INTERVAL

demandResponse:
  # The chart then gives the controller the right to patch Jobs. The rest of a DemandResponse works
  # without any switch.
  suspendJobs: false # DEMAND_RESPONSE_SUSPEND_JOBS

# The agent measures a node and enforces its limits.
agent:
  # How the agents run. With `daemonset`, each managed node has one. With `pool`, a few agents
  # control many nodes over HTTP. With `emulated`, each machine that the simulator emulates has one.
  # With `none`, no agent runs.
  mode: daemonset
  # Overrides the keys of `image` for the agent. In the mode `daemonset`, `repository` may name the
  # smaller node image, such as `joulie-py-node`. A packaged chart chooses that image by itself,
  # unless you set a repository or a tag.
  image: {}
  # The agent's variables, as a map. They win over those that the chart sets, except over
  # `observeOnly`. The agent inherits `RESERVED_LABEL_KEY` from the controller.
  env: {}
  service:
    # Create a headless Service by which Prometheus finds the agents.
    enabled: true
    # The port of the metrics and probes. With `hostNetwork`, it must be free on every node.
    port: 8080
    # Annotations for that Service, beside its `prometheus.io/*` ones.
    annotations: {}
  # The agent's requests and limits. A cap has to be lifted when the node is at its busiest, so there
  # is no CPU limit. The request is well above the usual use, because on a full node it is all the
  # CPU that the agent gets.
  resources:
    requests:
      cpu: 100m
      memory: 64Mi
    limits:
      memory: 512Mi
  # Annotations for the agent's pods.
  podAnnotations: {}
  # Labels for the agent's pods.
  podLabels: {}

  # Run the DaemonSet's pods on the host's network.
  hostNetwork: true
  # Run the DaemonSet's container privileged, which it needs to write limits.
  privileged: true
  # The priority class of the DaemonSet's pods.
  priorityClassName: system-node-critical
  # The host directory in which the agent keeps its journal of the original limits.
  stateDir: /var/lib/joulie
  podResources:
    # Mount the kubelet's API that tells which pod holds which GPU. Without it, all of a node's GPUs
    # share one limit.
    enabled: true
    # The kubelet's `--root-dir`. If the directory is missing on a node, it is created empty, and
    # that node's GPUs share one limit.
    kubeletRoot: /var/lib/kubelet
  # A node label, such as `nvidia.com/gpu.present`. If it is set, only the nodes where that label is
  # `true` get access to GPUs, in a second DaemonSet. The other nodes' agents still cap their CPUs.
  runtimeClassNodeLabel: ""
  gpuOperator:
    # Ask for the GPUs by annotation and not by a RuntimeClass. Set it if the NVIDIA GPU Operator
    # has `cdi.nriPluginEnabled`.
    nri: false
    # Select nodes by `nvidia.com/gpu.deploy.client`, so that the Operator stops the agent for a
    # driver upgrade. Meanwhile the node gets an agent without access to GPUs.
    stopWithDriver: false
    # A label that a node has only once its driver works, such as `nvidia.com/gpu.count`. Until
    # then the node gets an agent without access to GPUs.
    driverLabel: ""
  daemonset:
    # The nodes on which agents run. Keep it in step with the controller's `NODE_SELECTOR`.
    nodeSelector:
      joulie.io/managed: "true"
    # How many agents a rollout may have down, as a number or a percentage. Sleeping nodes count.
    # Empty: 10%, and as many more as `helm upgrade` finds asleep, which `helm template` cannot see.
    maxUnavailable: ""

  # The agent's tolerations, except in a pool. By default it tolerates every taint. A list of your
  # own replaces this one, and the chart adds the toleration of the power budget's taint to it.
  tolerations:
    - operator: Exists
  # The RuntimeClass that brings `nvidia-smi` into the agent's pod, such as `nvidia`.
  runtimeClassName: ""
  # More items for the container's `env`, such as those with `valueFrom`. A pool ignores them.
  extraEnv: []
  # More volumes for the pod. A pool ignores them.
  extraVolumes: []
  # More volume mounts for the container. A pool ignores them.
  extraVolumeMounts: []

  pool:
    # The number of the pool's pods. One pod serves each shard, so it must equal `shards`.
    replicas: 2
    # The number of parts into which the pool divides the nodes.
    shards: 2
    # A label selector of the nodes that the pool controls.
    nodeSelector: joulie.io/managed=true
    # The labels of the nodes on which the pool's own pods may run.
    podNodeSelector: {}

  emulated:
    # The host directory of the emulated machines. It must equal the simulator's `emulate.root`.
    root: /var/lib/joulie-hwemu
    # The labels of the one real node that holds that directory.
    hostNodeSelector:
      joulie.io/hwemu-host: "true"
    # The `PATH` of an emulated agent, which finds the fake GPU tools in `/emu/bin`.
    path: /emu/bin:/usr/local/bin:/usr/bin:/bin
    # The emulated machines that get an agent. Each item has the node's `name`. It may also have
    # `extraVolumes`, `extraVolumeMounts`, `devNvidiactl` to mount the emulated `/dev/nvidiactl`,
    # and `profile`, which only annotates the agent's Deployment.
    nodes: []
    # The simulator has no FUSE mode, so the chart refuses `true`.
    #fuse: false

# The controller plans every managed node.
controllerManager:
  # Overrides the keys of `image` for the controller.
  image: {}
  # The controller's variables, as a map. They win over those that the chart sets, except over
  # `observeOnly`. With `HOST_POWER_BMC: true`, the chart lets the controller read the Secrets of its
  # namespace.
  env:
    NODE_SELECTOR: joulie.io/managed=true
    NODE_POWER_SOURCE: prometheus
    PROMETHEUS_ADDRESS: http://prometheus-operated.monitoring:9090
  # The number of the controller's pods. More than one needs `leaderElection.enabled`.
  replicas: 1
  leaderElection:
    enabled: false # LEADER_ELECT
  service:
    # Create a Service by which Prometheus finds the controller.
    enabled: true
    # The port of the metrics and probes.
    port: 8081
    # Annotations for that Service, beside its `prometheus.io/*` ones.
    annotations: {}
  # The controller's requests and limits. They are sized for 5,000 nodes and 50,000 pods.
  resources:
    requests:
      cpu: 250m
      memory: 512Mi
    limits:
      memory: 1Gi
  # The priority class of the controller's pods.
  priorityClassName: system-cluster-critical
  # The labels of the nodes on which the controller and the uninstall hooks may run.
  nodeSelector: {}
  # More tolerations for the controller and the uninstall hooks. They always tolerate the taints of
  # the guard and of a power budget.
  tolerations: []
  # The affinity of the controller's pods.
  affinity: {}
  # Annotations for the controller's pods.
  podAnnotations: {}
  # Labels for the controller's pods.
  podLabels: {}
  # More items for the container's `env`, such as those with `valueFrom`. The chart refuses a
  # variable here that it has to see itself, and asks you to move it to `env`.
  extraEnv: []
  # More volumes for the pod, such as one for `PROMETHEUS_BEARER_TOKEN_FILE` or `PROMETHEUS_CA_FILE`.
  extraVolumes: []
  # More volume mounts for the container.
  extraVolumeMounts: []

# The older name of `controllerManager`. Where both set a key, `operator` wins.
#operator: {}

# The extender helps kube-scheduler to choose a node for each pod.
schedulerExtender:
  # Run the extender. It has no effect until kube-scheduler's configuration names it, and the
  # chart's notes print that configuration.
  enabled: false
  # Overrides the keys of `image` for the extender.
  image: {}
  # The extender's variables, as a map. They win over those that the chart sets. The extender
  # inherits the controller's policy variables, `PERFORMANCE_NAMESPACES`, `POD_NAMESPACE`,
  # `POWER_PROFILE_LABEL` and `GPU_PRODUCT_LABEL_KEYS`.
  env: {}
  # The port that kube-scheduler calls.
  port: 9876
  # The port of the metrics.
  metricsPort: 9877
  # The number of the extender's pods.
  replicas: 1
  # A fixed address for the Service, for a scheduler that cannot resolve the names of Services.
  clusterIP: ""
  service:
    # Annotations for the Service, beside its `prometheus.io/*` ones.
    annotations: {}
  # The name of a Secret of the type `kubernetes.io/tls`. With it, `port` serves HTTPS. The
  # certificate must name the Service, and the scheduler needs its CA.
  tlsSecretName: ""
  networkPolicy:
    # Create a NetworkPolicy that limits who may call the extender.
    enabled: false
    # The peers that may use `port`. kube-scheduler usually runs on its host's network, so give the
    # addresses from which the control plane's nodes reach pods, like
    # `[{ipBlock: {cidr: 10.0.0.0/28}}]`.
    schedulers: []
    # The peers that may use `metricsPort`. An empty list allows everyone.
    scrapers: []
  # Run on the host's network, for a scheduler that reaches no Service. Updates then use the strategy
  # `Recreate`, because two pods cannot share a host's port.
  hostNetwork: false
  # The node on which the extender must run, usually together with `hostNetwork`.
  nodeName: ""
  # The extender's requests and limits.
  resources:
    requests:
      cpu: 100m
      memory: 192Mi
    limits:
      memory: 1Gi
  # The priority class of the extender's pods.
  priorityClassName: system-cluster-critical
  # The labels of the nodes on which the extender may run.
  nodeSelector: {}
  # More tolerations. The extender always tolerates the taints of the control plane, of the guard and
  # of a power budget.
  tolerations: []
  # The affinity of the extender's pods.
  affinity: {}
  # Annotations for the extender's pods.
  podAnnotations: {}
  # Labels for the extender's pods.
  podLabels: {}

hardwareCatalog:
  # Give every component a hardware catalogue of your own, which extends or replaces the builtin one.
  enabled: false
  # The ConfigMap that holds the catalogue. You create it, in the release's namespace.
  configMapName: joulie-hardware-catalog
  # The catalogue's key in that ConfigMap.
  key: hardware.yaml
  # The directory at which the ConfigMap is mounted.
  mountPath: /etc/joulie-catalog

admissionPolicy:
  # Create the ValidatingAdmissionPolicies that confine each agent to its own node's objects, and the
  # controller to the Jobs that have opted in. They need Kubernetes 1.30.
  enabled: true

tenantRoles:
  # Let Kubernetes' role `view` read WorkloadPolicies, and let `edit` and `admin` write them, though
  # not their status. Tenants can then write their own.
  enabled: true

uninstall:
  # How long the uninstall hook waits for the nodes to be given back. Keep it below Helm's
  # `--timeout`.
  timeout: 4m

serviceMonitor:
  # Create a ServiceMonitor for each component. It needs the Prometheus Operator.
  enabled: false
  # The time between scrapes.
  interval: 30s
  # The labels by which your Prometheus selects ServiceMonitors.
  labels: {}
prometheusRule:
  # Create a PrometheusRule with Joulie's alerts. It needs the Prometheus Operator.
  enabled: false
  # The namespace of the PrometheusRule. If it is empty, the release's is used.
  namespace: ""
  # The labels by which your Prometheus selects rules.
  labels: {}

grafanaDashboard:
  # Create a ConfigMap with Joulie's dashboard, for Grafana's sidecar.
  enabled: false
  # The labels by which that sidecar finds dashboards.
  labels:
    grafana_dashboard: "1"
