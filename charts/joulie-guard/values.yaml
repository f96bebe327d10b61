# `make generate` turns the comments of this file into docs/reference/values.md.
# A key that is commented out is optional, and shows an example.

# These values become the guard's config file. A threshold of 0 is off, and at least one must be on.
config:
  # The time between readings, from `10ms` to `1h`.
  pollInterval: 10s
  # How long the node must stay below every threshold before its taint is removed.
  cooldownPeriod: 5m
  # The key of the taint. If you change it, list it in `guardTaintKeys` of the chart `joulie`.
  taintKey: kube-dethrottler/high-load
  # The effect of the taint. `NoExecute` also evicts the pods that are running.
  taintEffect: NoSchedule
  thresholds:
    # The highest load average over one minute, for each online CPU. A load of 48 on 64 CPUs is 0.75.
    load1m: 2.0
    # The highest load average over five minutes, for each online CPU.
    load5m: 1.5
    # The highest load average over fifteen minutes, for each online CPU.
    load15m: 1.0
    # The highest CPU pressure, as a percentage of the time in which tasks were stalled. Under `some`,
    # give any of `avg10`, `avg60` and `avg300`. Linux reports `full` as 0 for a whole host's CPUs.
    #cpu: {some: {avg60: 50}}
    # The highest memory pressure, like `{full: {avg60: 10}}`. `some` is the time in which some tasks
    # were stalled, and `full` the time in which all were.
    #memory: {full: {avg60: 10}}
    # The highest I/O pressure, in the same form as `memory`.
    #io: {full: {avg60: 10}}
  # The most nodes that may be tainted at once, up to 1000. With 0 there is no such quota.
  maxTaintedNodes: 0
  # Only report in Events what would happen, as if there were no quota. No taint is added or removed.
  dryRun: false
  # A label selector, such as `pool=batch`. A node that does not match it is never tainted.
  #nodeFilter: pool=batch
  # A kubeconfig to use in place of the pod's service account.
  #kubeconfigPath: /etc/kubeconfig
  # This key of kube-dethrottler is accepted and has no effect, since each node has its own guard.
  #leaderElection: {}

image:
  # The repository of the full image, or of the smaller node image, such as `joulie-py-node`. A
  # packaged chart chooses the node image by itself, unless you set a repository or a tag.
  # No image is published yet, so name a repository that holds your own build.
  repository: joulie-py
  # The image's tag. If it is empty, the chart's `appVersion` is used.
  tag: ""
  # When the kubelet pulls the image.
  pullPolicy: IfNotPresent
# The Secrets with which the pods pull their image, as a list like `[{name: registry}]`.
imagePullSecrets: []

# Replaces the chart's name in the labels and names of its objects.
nameOverride: ""
# Replaces the whole name of the objects, and leaves their labels as they are.
fullnameOverride: ""

platform:
  # Let OpenShift choose the user's id, in place of 65532. With `auto`, the chart asks the cluster
  # whether it is OpenShift.
  openshift: auto
  # Create the ResourceQuota that GKE demands for the system priority classes. With `auto`, the
  # chart asks the cluster whether it is GKE.
  priorityQuota: auto

serviceAccount:
  # Create the guard's service account.
  create: true
  # The account's name. If it is empty, the release's full name is used.
  name: ""
  # Annotations for the account.
  annotations: {}
rbac:
  # Create the guard's roles, and the hook that stops the guards before an uninstall takes their
  # rights away.
  create: true
admissionPolicy:
  # Create a ValidatingAdmissionPolicy that confines each guard to its own node's taint and the
  # shared Leases. It needs Kubernetes 1.30.
  enabled: true

# The port of `/metrics`, `/healthz` and `/readyz`, on the pod's own address.
metricsPort: 8082
# The least severe messages that are logged.
logLevel: info

# The guard's requests and limits. It has to run when the node is at its busiest, so there is no CPU
# limit. The request is well above the usual use, because on a full node it is all the CPU that the
# guard gets.
resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 128Mi
# The priority class of the guard's pods.
priorityClassName: system-node-critical

# The security context of the pod.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
# The security context of the container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# How many guards a rollout may have down, as a number or a percentage. Sleeping nodes count.
# Empty: 10%, and as many more as `helm upgrade` finds asleep, which `helm template` cannot see.
maxUnavailable: ""

# More tolerations. The guard always tolerates its own taint and that of a power budget.
tolerations: []
# The labels of the nodes on which a guard runs.
nodeSelector:
  kubernetes.io/os: linux
# The affinity of the guard's pods.
affinity: {}
# Annotations for the guard's pods.
podAnnotations: {}
# Labels for the guard's pods.
podLabels: {}
