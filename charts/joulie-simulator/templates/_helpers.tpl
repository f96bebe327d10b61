{{- define "joulie-simulator.name" -}}
{{ .Values.nameOverride | default "joulie-telemetry-sim" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "joulie-simulator.fullname" -}}
{{ .Values.fullnameOverride | default (include "joulie-simulator.name" .) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "joulie-simulator.selectorLabels" -}}
app.kubernetes.io/name: {{ include "joulie-simulator.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "joulie-simulator.labels" -}}
{{ include "joulie-simulator.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/part-of: joulie
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "joulie-simulator.metadata" -}}
name: {{ include "joulie-simulator.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "joulie-simulator.labels" . | nindent 2 }}
{{- end }}

{{- define "joulie-simulator.onOpenShift" -}}
{{- $value := dig "platform" "openshift" "auto" .Values.AsMap | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{/* The simulator's variables, as a map in YAML. */}}
{{- define "joulie-simulator.variables" -}}
{{- $maps := .Values.configMaps }}
{{- $env := dict
  "SIM_NODE_CLASS_CONFIG" (printf "/etc/joulie-sim/%s" $maps.nodeClasses.key)
  "SIM_HARDWARE_CATALOG_PATH" (printf "/etc/joulie-sim-catalog/%s" $maps.hardwareCatalog.key)
  "SIM_WORKLOAD_TRACE_PATH" (printf "/etc/joulie-sim-trace/%s" $maps.workloadTrace.key) }}
{{- $env = mergeOverwrite $env .Values.env }}
{{- if .Values.emulate.enabled }}
{{- $_ := unset $env "SIM_WORKLOAD_TRACE_PATH" }}
{{- $env = mergeOverwrite $env (include "joulie-simulator.emulateVariables" . | fromYaml) }}
{{- end }}
{{- mergeOverwrite $env .Values.extraEnv | toYaml }}
{{- end }}

{{- define "joulie-simulator.emulateVariables" -}}
{{- with .Values.emulate }}
SIM_EMULATE: true
SIM_CLUSTER_SPEC: /etc/joulie-sim-spec/cluster-spec.yaml
SIM_HWEMU_ROOT: {{ quote .root }}
SIM_EMULATE_TICK: {{ quote .tick }}
{{- with .exporters }}
SIM_EXPORTERS: {{ join "," . | quote }}
{{- end }}
{{- if .profilesConfigMap }}
SIM_PROFILES_DIR: /etc/joulie-sim-profiles
{{- end }}
{{- end }}
{{- with .Values.otel }}
OTEL_METRIC_EXPORT_INTERVAL: {{ int .exportIntervalMillis }}
{{- with .metricsEndpoint }}
OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: {{ quote . }}
{{- end }}
{{- with .logsEndpoint }}
OTEL_EXPORTER_OTLP_LOGS_ENDPOINT: {{ quote . }}
{{- end }}
{{- $pairs := list }}
{{- range $key, $value := .resourceAttributes }}
{{- $pairs = append $pairs (printf "%s=%s" $key (urlquery $value | replace "+" "%20")) }}
{{- end }}
{{- with $pairs }}
OTEL_RESOURCE_ATTRIBUTES: {{ join "," . | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The container's ports, by name. */}}
{{- define "joulie-simulator.ports" -}}
{{- $env := include "joulie-simulator.variables" . | fromYaml -}}
http: {{ $env.SIM_ADDR | default ":18080" | splitList ":" | last | int }}
{{- with $env.SIM_GPU_METRICS_ADDR | toString | splitList ":" | last | int }}
gpu-metrics: {{ . }}
{{- end }}
{{- end }}
