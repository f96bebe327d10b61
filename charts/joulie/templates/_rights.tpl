{{/* What each component may do. A grant with a `namespace` holds only there. */}}

{{- define "joulie.readMarker" -}}
marker:
  namespace: kube-system
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [joulie-release], verbs: [get, list, watch]}
{{- end }}

{{/*
RBAC cannot select by label, so this covers every Secret of the namespace. So that nodes still
asleep can be woken, it stays while sleep is only held off, by observeOnly or a pilot, and while a BMC Secret
exists. `helm template` cannot see those.
*/}}
{{- define "joulie.readBmcSecrets" -}}
{{- $needed := or .Values.policy.sleep.enabled (include "joulie.isOn" (list . "ADAPTIVE_SLEEP")) (include "joulie.isOn" (list . "HOST_POWER_BMC")) }}
{{- if and (not $needed) .Release.IsUpgrade }}
{{- range (lookup "v1" "Secret" .Release.Namespace "").items }}
{{- if eq (dig "labels" "joulie.io/bmc" "" .metadata) "true" }}{{ $needed = true }}{{ end }}
{{- end }}
{{- end }}
{{- if $needed }}
bmc:
  namespace: {{ .Release.Namespace | quote }}
  rules:
    - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
{{- end }}
{{- end }}

{{/* The ConfigMaps that hold forecasts. A variable that comes from a Secret cannot name one. */}}
{{- define "joulie.readForecasts" -}}
{{- $env := include "joulie.controllerVariables" . | fromYaml }}
{{- range (include "joulie.controllerValues" . | fromYaml).extraEnv }}{{ $_ := set $env .name .value }}{{ end }}
{{- $names := list }}
{{- range list $env.PRICE_FORECAST $env.CARBON_FORECAST }}
{{- with toString . | trim | regexFind "^configmap:[^/]+" }}{{ $names = append $names (trimPrefix "configmap:" .) }}{{ end }}
{{- end }}
{{- if $names }}
forecasts:
  namespace: {{ .Release.Namespace | quote }}
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: {{ uniq $names | toJson }}, verbs: [get]}
{{- end }}
{{- end }}

{{- define "joulie.agentRights" -}}
{{ if ne .Values.agent.mode "pool" }}{{ include "joulie.useScc" (list . "privileged") }}{{ end }}
{{ include "joulie.readMarker" . }}
cluster:
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [joulie.io], resources: [nodetwins], verbs: [get, list, watch]}
    - {apiGroups: [joulie.io], resources: [nodehardwares], verbs: [get, list, watch, create]}
    - {apiGroups: [joulie.io], resources: [nodetwins/status, nodehardwares/status], verbs: [patch]}
{{- end }}

{{- define "joulie.controllerRights" -}}
{{ include "joulie.readForecasts" . }}
{{ include "joulie.readBmcSecrets" . }}
{{ include "joulie.readMarker" . }}
cluster:
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
    {{- if or (include "joulie.policyCan" (list . "sleeps")) (include "joulie.policyCan" (list . "steers")) }}
    # What kube-scheduler reads, to tell which nodes a pending pod could use.
    - {apiGroups: [""], resources: [persistentvolumeclaims, namespaces], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
    {{- else if (include "joulie.controllerVariables" . | fromYaml).ENERGY_TEAM_LABEL }}
    # A namespace's label names the team of its pods.
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    {{- end }}
    {{- if or (include "joulie.isOn" (list . "ADAPTIVE_CONSOLIDATE")) (include "joulie.isOn" (list . "CONSOLIDATE_DRY_RUN")) }}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    {{- end }}
    {{- if include "joulie.policyCan" (list . "measures") }}
    # So that no limit makes an autoscaler add replicas.
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
    {{- end }}
    {{- if include "joulie.evicts" . }}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    {{- end }}
    # To warn of annotations that belong on the pod template.
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [get, list, watch]}
    - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list, watch]}
    # The Events of pods and their owners go to their own namespaces.
    - {apiGroups: [""], resources: [events], verbs: [create]}
    - {apiGroups: [joulie.io], resources: [nodehardwares], verbs: [get, list, watch, patch]}
    - {apiGroups: [joulie.io], resources: [nodetwins], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [joulie.io], resources: [powerbudgets, demandresponses], verbs: [get, list, watch]}
    - {apiGroups: [joulie.io], resources: [energyaccounts], verbs: [list, create, patch, delete]}
    - {apiGroups: [joulie.io], resources: [workloadpolicies], verbs: [list, watch]}
    - {apiGroups: [joulie.io], resources: [nodetwins/status, powerbudgets/status, workloadpolicies/status, demandresponses/status], verbs: [patch]}
{{- if include "joulie.patchesJobs" . }}
jobs:
  rules:
    - {apiGroups: [batch], resources: [jobs], verbs: [patch]}
{{- end }}
events:
  # Where Kubernetes keeps the Events of cluster-wide objects, should the wider right be taken away.
  namespace: default
  rules:
    - {apiGroups: [""], resources: [events], verbs: [create]}
{{- if include "joulie.isOn" (list . "LEADER_ELECT") }}
election:
  namespace: {{ .Release.Namespace | quote }}
  rules:
    # A create cannot be limited by name.
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [joulie-controller-manager], verbs: [get, patch]}
{{- end }}
{{- end }}

{{- define "joulie.extenderRights" -}}
{{ if .Values.schedulerExtender.hostNetwork }}{{ include "joulie.useScc" (list . "hostnetwork-v2") }}{{ end }}
{{ include "joulie.readMarker" . }}
cluster:
  rules:
    - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
    - {apiGroups: [joulie.io], resources: [nodetwins, nodehardwares, powerbudgets], verbs: [get, list, watch]}
    - {apiGroups: [joulie.io], resources: [workloadpolicies], verbs: [list, watch]}
{{- end }}

{{- define "joulie.releaseRights" -}}
{{ include "joulie.readBmcSecrets" . }}
marker:
  namespace: kube-system
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [create]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [joulie-release], verbs: [get]}
cluster:
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
    - {apiGroups: [joulie.io], resources: [nodetwins, nodehardwares], verbs: [list, watch]}
    - {apiGroups: [joulie.io], resources: [nodetwins/status], verbs: [patch]}
    # Whatever the switches say now, since Jobs may still wait from when they were on.
    - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch]}
{{- end }}

{{- define "joulie.resumeRights" -}}
marker:
  namespace: kube-system
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [joulie-release], verbs: [get, delete]}
{{- end }}
