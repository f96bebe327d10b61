{{/*
A component's Service and ServiceMonitor. Takes `root`, `component`, `name`, `annotations`, the
Service's `ports` by name, the `address` that serves metrics, and optionally `clusterIP` and
`labels`.
*/}}
{{- define "joulie.service" -}}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/path" "/metrics" "prometheus.io/port" (include "joulie.port" .address) }}
{{- $monitor := .root.Values.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "joulie.metadata" . | nindent 2 }}
  annotations: {{ mergeOverwrite $scrape .annotations | toJson }}
spec:
  {{- with .clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "joulie.selectorLabels" (list .root .component) | nindent 4 }}
  ports:
    {{- range $name, $port := .ports }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "joulie.metadata" (dict "root" .root "component" .component "labels" $monitor.labels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "joulie.selectorLabels" (list .root .component) | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ $monitor.interval }}, honorLabels: true}
{{- end }}
{{- end }}

{{- with .Values.agent }}
{{- if and .service.enabled (ne .mode "none") }}
{{ include "joulie.service" (dict
  "root" $ "component" "agent" "name" "agent-metrics" "clusterIP" "None"
  "annotations" .service.annotations
  "ports" (dict "metrics" .service.port)
  "address" (include "joulie.agentVariables" (list $ dict) | fromYaml).METRICS_ADDR) }}
{{- end }}
{{- end }}

{{- with include "joulie.controllerValues" . | fromYaml }}
{{- if .service.enabled }}
{{ include "joulie.service" (dict
  "root" $ "component" "controller-manager" "name" "controller-manager-metrics"
  "annotations" .service.annotations
  "ports" (dict "metrics" .service.port)
  "address" (include "joulie.controllerVariables" $ | fromYaml).METRICS_ADDR) }}
{{- end }}
{{- end }}

{{- with .Values.schedulerExtender }}
{{- if .enabled }}
{{ include "joulie.service" (dict
  "root" $ "component" "scheduler-extender" "clusterIP" .clusterIP
  "labels" (dict "app.kubernetes.io/component" "scheduler-extender")
  "annotations" .service.annotations
  "ports" (dict "http" .port "metrics" .metricsPort)
  "address" (include "joulie.extenderVariables" $ | fromYaml).METRICS_ADDR) }}
{{- end }}
{{- end }}
