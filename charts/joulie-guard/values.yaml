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

# No CPU limit: the guard has to run when the node is at its busiest.
resources:
  requests:
    cpu: 20m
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

# Beside the toleration of config.taintKey, which is always there.
tolerations: []
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podAnnotations: {}
podLabels: {}
