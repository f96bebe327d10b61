# The guard's config file; see docs/guard.md.
config:
  pollInterval: 10s
  cooldownPeriod: 5m
  taintKey: kube-dethrottler/high-load
  # NoSchedule, PreferNoSchedule or NoExecute.
  taintEffect: NoSchedule
  # Load averages per CPU; 0 turns one off. Pressure is in percent, such as
  # `memory: {full: {avg60: 10}}`.
  thresholds:
    load1m: 2.0
    load5m: 1.5
    load15m: 1.0
  # The most nodes that may be tainted at once; 0 sets no quota.
  maxTaintedNodes: 0
  # Report what would happen, and change no node.
  dryRun: false

# The full image, or the smaller node image, such as joulie-py-node. A packaged chart chooses the
# node image by itself, unless `repository` or `tag` is set.
image:
  # No image is published yet: name a repository that holds your own build.
  repository: joulie-py
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# See docs/platforms.md. Each is true, false, or auto to ask the cluster.
platform:
  # Leave the user's id to OpenShift, in place of 65532.
  openshift: auto
  # The ResourceQuota that GKE demands for the system priority classes.
  priorityQuota: auto

serviceAccount:
  create: true
  # Empty: the release's full name.
  name: ""
  annotations: {}
rbac:
  # Also the hook that stops the guards before an uninstall takes their rights.
  create: true
# Confines each guard to its own node's taint and the shared Leases. Needs Kubernetes 1.30.
admissionPolicy:
  enabled: true

# /metrics, /healthz and /readyz, on the pod's own address.
metricsPort: 8082
logLevel: info

# The guard has to run when the node is at its busiest. So there is no CPU limit, and the request is
# well above the usual use: on a full node it is all the CPU that the guard gets.
resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 128Mi
priorityClassName: system-node-critical

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# How many guards a rollout may have down, as a number or a percentage. Sleeping nodes count.
# Empty: 10%, and as many more as `helm upgrade` finds asleep, which `helm template` cannot see.
maxUnavailable: ""

# Beside the tolerations of config.taintKey and joulie.io/power-budget, which are always there.
tolerations: []
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podAnnotations: {}
podLabels: {}
