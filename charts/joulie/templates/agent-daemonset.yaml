{{- define "joulie.hostPaths" -}}
- {name: host-sys, path: /sys, type: Directory, mountPath: /host-sys, readOnly: {{ .Values.observeOnly }}}
- {name: journal, path: {{ .Values.agent.stateDir | quote }}, type: DirectoryOrCreate, mountPath: /var/lib/joulie}
{{- $podResources := .Values.agent.podResources | default dict }}
{{- if and (dig "enabled" true $podResources) (not .Values.observeOnly) }}
{{- /* The directory, because the kubelet makes a new socket at every start. */}}
{{- $path := printf "%s/pod-resources" (dig "kubeletRoot" "/var/lib/kubelet" $podResources) | clean }}
- {name: kubelet-pod-resources, path: {{ quote $path }}, type: DirectoryOrCreate, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
{{- end }}
{{- end }}

{{/*
A tenth of a DaemonSet's pods, beside those on sleeping nodes. Kubernetes counts those as unavailable
until they wake, so they alone could stop a rollout. Takes the root and the DaemonSet's name.
*/}}
{{- define "joulie.maxUnavailable" -}}
{{- $status := (lookup "apps/v1" "DaemonSet" (first .).Release.Namespace (include "joulie.fullname" .)).status | default dict }}
{{- $down := add $status.numberUnavailable $status.numberMisscheduled }}
{{- $asleep := 0 }}
{{- if $down }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- range .spec.taints }}{{ if eq .key "joulie.io/sleeping" }}{{ $asleep = add1 $asleep }}{{ end }}{{ end }}
{{- end }}
{{- end }}
{{- $tenth := divf $status.desiredNumberScheduled 10 | ceil }}
{{- ternary (add $tenth (min $asleep $down)) "10%" (gt $asleep 0) }}
{{- end }}

{{/*
Takes `root` and `name`; and optionally `gpus` (whether the pod gets NVIDIA's devices and tools),
more labels for the node `selector`, and `terms` (lists of expressions, of which a node meets one).
*/}}
{{- define "joulie.daemonSet" -}}
{{- $root := .root }}
{{- $agent := $root.Values.agent }}
{{- $own := dict "app.kubernetes.io/component" .name }}
{{- $variables := dict }}
{{- $metadata := pick $agent "podLabels" "podAnnotations" }}
{{- if and .gpus (dig "gpuOperator" "nri" false $agent) }}
{{- $device := dict "nvidia.cdi.k8s.io/container.agent" "management.nvidia.com/gpu=all" }}
{{- $_ := set $metadata "podAnnotations" (merge dict ($agent.podAnnotations | default dict) $device) }}
{{- else if .gpus }}
{{- /* These make the NVIDIA runtime bring nvidia-smi in, without claiming a GPU. */}}
{{- $variables = dict "NVIDIA_VISIBLE_DEVICES" "all" "NVIDIA_DRIVER_CAPABILITIES" "utility" }}
{{- end }}
{{- $security := dict "privileged" $agent.privileged "runAsUser" 0 "runAsGroup" 0 "readOnlyRootFilesystem" true }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "joulie.metadata" (dict "root" $root "component" "agent" "name" .name) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- merge (include "joulie.selectorLabels" (list $root "agent") | fromYaml) $own | toYaml | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ $agent.daemonset.maxUnavailable | default (include "joulie.maxUnavailable" (list $root .name)) }}
  template:
    metadata:
      {{- include "joulie.podMetadata" (dict "root" $root "component" "agent" "values" $metadata "labels" $own) | nindent 6 }}
    spec:
      {{- include "joulie.nodeAgentPod" (dict
        "root" $root
        "variables" $variables
        "fields" (dict "NODE_NAME" "spec.nodeName")
        "securityContext" $security
        "hostPaths" (include "joulie.hostPaths" $root | fromYamlArray)
        "runtimeClassName" (and .gpus $agent.runtimeClassName)) | nindent 6 }}
      priorityClassName: {{ $agent.priorityClassName | quote }}
      hostNetwork: {{ $agent.hostNetwork }}
      dnsPolicy: {{ ternary "ClusterFirstWithHostNet" "ClusterFirst" $agent.hostNetwork }}
      nodeSelector: {{ merge dict (.selector | default dict) ($agent.daemonset.nodeSelector | default dict) | toJson }}
      {{- with .terms }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - matchExpressions: {{ toJson . }}
              {{- end }}
      {{- end }}
{{- end }}

{{- with .Values.agent }}
{{- if eq .mode "daemonset" }}
{{- $operator := .gpuOperator | default dict }}
{{- /* What a node must meet, all of it, to get the pod with GPU access; and the opposite of each. */}}
{{- $selector := dict }}
{{- $required := list }}
{{- $opposites := list }}
{{- if $operator.stopWithDriver }}
{{- /* The GPU Operator looks for this label in the node selector, and not in an affinity. */}}
{{- $_ := set $selector "nvidia.com/gpu.deploy.client" "true" }}
{{- $opposites = append $opposites (dict "key" "nvidia.com/gpu.deploy.client" "operator" "NotIn" "values" (list "true")) }}
{{- end }}
{{- with $operator.driverLabel }}
{{- $required = append $required (dict "key" . "operator" "Exists") }}
{{- $opposites = append $opposites (dict "key" . "operator" "DoesNotExist") }}
{{- end }}
{{- $gpus := or .runtimeClassName $operator.nri $opposites }}
{{- if and $gpus .runtimeClassNodeLabel }}
{{- $required = append $required (dict "key" .runtimeClassNodeLabel "operator" "In" "values" (list "true")) }}
{{- $opposites = append $opposites (dict "key" .runtimeClassNodeLabel "operator" "NotIn" "values" (list "true")) }}
{{- end }}
{{- if $opposites }}
{{- $terms := list }}
{{- range $opposites }}{{ $terms = append $terms (list .) }}{{ end }}
{{ include "joulie.daemonSet" (dict "root" $ "name" "agent" "terms" $terms) }}
{{ include "joulie.daemonSet" (dict "root" $ "name" "agent-gpu" "gpus" true "selector" $selector "terms" (compact (list $required))) }}
{{- else }}
{{ include "joulie.daemonSet" (dict "root" $ "name" "agent" "gpus" $gpus) }}
{{- end }}
{{- end }}
{{- end }}
