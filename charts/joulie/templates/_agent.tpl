{{/* Each mode has an account of its own, because only a DaemonSet's token names its node. */}}
{{- define "joulie.agentAccount" -}}
agent{{ if ne .Values.agent.mode "daemonset" }}-{{ .Values.agent.mode }}{{ end }}
{{- end }}

{{/*
The agent's `image`. A packaged chart gives a DaemonSet the node image, but only while the values
name the image that was published with the chart: a mirror or another tag may have no node image.
*/}}
{{- define "joulie.agentImage" -}}
{{- $own := .Values.agent.image | default dict }}
{{- $published := index .Chart.Annotations "joulie.io/published-image" }}
{{- $untouched := and (eq .Values.image.repository $published) (not (or .Values.image.tag $own.repository $own.tag)) }}
{{- if and $untouched (eq .Values.agent.mode "daemonset") }}
{{- $own = set (deepCopy $own) "repository" (printf "%s-node" $published) }}
{{- end }}
{{- include "joulie.image" (list . (dict "image" $own)) }}
{{- end }}

{{/*
The part of the pod that all modes share. Takes `root`, the mode's `variables`, `fields` and
`securityContext`, and optionally its `extraEnv`, `volumes` and `mounts`.
*/}}
{{- define "joulie.agentPod" -}}
{{- $root := .root }}
{{- $variables := include "joulie.agentVariables" (list $root .variables) | fromYaml -}}
{{ include "joulie.podBasics" (list $root (include "joulie.agentAccount" $root)) }}
containers:
  - name: agent
    {{- include "joulie.agentImage" $root | nindent 4 }}
    command: [joulie, agent]
    env:
      {{- include "joulie.env" (dict "variables" $variables "fields" .fields "extra" .extraEnv) | nindent 6 }}
    ports:
      - {name: metrics, containerPort: {{ include "joulie.port" $variables.METRICS_ADDR }}}
    {{- include "joulie.probes" . | nindent 4 }}
    resources: {{ toJson $root.Values.agent.resources }}
    securityContext: {{ toJson .securityContext }}
    volumeMounts: {{ concat (include "joulie.catalogMounts" $root | fromYamlArray) (.mounts | default list) | toJson }}
volumes: {{ concat (include "joulie.catalogVolumes" $root | fromYamlArray) (.volumes | default list) | toJson }}
{{- end }}

{{/*
The pod of an agent that serves one node through its files. Takes what "joulie.agentPod" does, with
`hostPaths` (items of name, path, type, mountPath and readOnly), `node` (more volumes and mounts)
and `runtimeClassName` in place of `volumes` and `mounts`.
*/}}
{{- define "joulie.nodeAgentPod" -}}
{{- $agent := .root.Values.agent }}
{{- $node := .node | default dict }}
{{- $volumes := list }}
{{- $mounts := list }}
{{- $recursive := semverCompare ">=1.31.0-0" .root.Capabilities.KubeVersion.Version }}
{{- range .hostPaths }}
{{- $volumes = append $volumes (dict "name" .name "hostPath" (pick . "path" "type")) }}
{{- $mount := pick . "name" "mountPath" "readOnly" }}
{{- /* Otherwise the mounts below it, such as /sys/fs/cgroup, stay writable. */}}
{{- if and .readOnly $recursive }}{{ $_ := set $mount "recursiveReadOnly" "IfPossible" }}{{ end }}
{{- $mounts = append $mounts $mount }}
{{- end }}
{{- $volumes = concat $volumes $agent.extraVolumes ($node.extraVolumes | default list) }}
{{- $mounts = concat $mounts $agent.extraVolumeMounts ($node.extraVolumeMounts | default list) }}
{{- $_ := set .variables "HOST_SYS_ROOT" "/host-sys" }}
{{- $_ := set .variables "STATE_DIR" "/var/lib/joulie" }}
{{- include "joulie.agentPod" (merge (dict "volumes" $volumes "mounts" $mounts "extraEnv" $agent.extraEnv) .) }}
tolerations: {{ append ($agent.tolerations | default list) (include "joulie.budgetToleration" . | fromYaml) | uniq | toJson }}
{{- if include "joulie.onOpenShift" .root }}
{{- /* SELinux keeps a container of any other type from the host's files. */}}
securityContext:
  seLinuxOptions: {type: spc_t}
{{- end }}
{{- with .runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- end }}
