{{/* A template that takes a list wants the root and then a component, such as "agent". */}}

{{- define "joulie.prefix" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 36 | trimSuffix "-" }}
{{- end }}

{{- define "joulie.fullname" -}}
{{- $ := first . }}
{{- $.Values.fullnameOverride | default (include "joulie.prefix" $) | trunc 36 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "joulie.selectorLabels" -}}
{{- $ := first . -}}
app.kubernetes.io/name: {{ printf "%s-%s" (include "joulie.prefix" $) (last .) | quote }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
{{- end }}

{{- define "joulie.labels" -}}
{{- $ := first . -}}
{{ include "joulie.selectorLabels" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/part-of: joulie
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* Takes `root`, `component`, and optionally `name` (else the component's) and `labels`. */}}
{{- define "joulie.metadata" -}}
name: {{ include "joulie.fullname" (list .root (.name | default .component)) | quote }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels:
  {{- merge (include "joulie.labels" (list .root .component) | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* Takes `root`, `component`, the component's `values`, and optionally more `labels`. */}}
{{- define "joulie.podMetadata" -}}
labels:
  {{- merge (include "joulie.labels" (list .root .component) | fromYaml) (.labels | default dict) .values.podLabels | toYaml | nindent 2 }}
annotations: {{ toJson .values.podAnnotations }}
{{- end }}

{{/* Takes the root and a component's values. */}}
{{- define "joulie.image" -}}
{{- $ := first . }}
{{- $own := (last .).image | default dict -}}
image: "{{ $own.repository | default $.Values.image.repository }}:{{ $own.tag | default $.Values.image.tag | default $.Chart.AppVersion }}"
imagePullPolicy: {{ $own.pullPolicy | default $.Values.image.pullPolicy }}
{{- end }}

{{/* Takes the root and the component that names the ServiceAccount. */}}
{{- define "joulie.podBasics" -}}
serviceAccountName: {{ include "joulie.fullname" . | quote }}
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
{{- end }}

{{/*
Takes the root, a component's values and the tolerations that it always has. Every pod tolerates the
guard's and the budget's taints too, since such a cluster still needs nodes woken and caps lifted.
*/}}
{{- define "joulie.placement" -}}
{{- $values := index . 1 }}
{{- $own := include "joulie.ownTolerations" (first .) | fromYamlArray -}}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ concat ($values.tolerations | default list) $own (last .) | uniq | toJson }}
affinity: {{ toJson $values.affinity }}
{{- end }}

{{/* The values of `controllerManager`, with those under its older name `operator` on top. */}}
{{- define "joulie.controllerValues" -}}
{{- $older := .Values.operator | default dict }}
{{- $values := deepCopy .Values.controllerManager }}
{{- /* The chart's default would hide the variable's older name. */}}
{{- if dig "OPERATOR_NODE_POWER_SOURCE" "" ($older.env | default dict) }}
{{- $_ := unset ($values.env | default dict) "NODE_POWER_SOURCE" }}
{{- end }}
{{- mergeOverwrite $values $older | toYaml }}
{{- end }}

{{- define "joulie.probes" -}}
# Ten minutes, because Python starts slowly on a node that has just booted or is overloaded.
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 20
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  timeoutSeconds: 5
# Patient, because a busy node answers slowly and a restart has to read everything again.
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 20
  failureThreshold: 6
{{- end }}

{{/* The hardware catalogue's volume and its mount, each as a list. */}}
{{- define "joulie.catalogVolumes" -}}
{{- if .Values.hardwareCatalog.enabled -}}
- {name: hardware-catalog, configMap: {name: {{ .Values.hardwareCatalog.configMapName | quote }}}}
{{- end }}
{{- end }}

{{- define "joulie.catalogMounts" -}}
{{- if .Values.hardwareCatalog.enabled -}}
- {name: hardware-catalog, mountPath: {{ .Values.hardwareCatalog.mountPath | quote }}, readOnly: true}
{{- end }}
{{- end }}

{{/*
A ServiceAccount and its roles. Takes `root`, `component`, `grants` (as in _rights.tpl), and
optionally `annotations`.
*/}}
{{- define "joulie.account" -}}
{{- $account := include "joulie.fullname" (list .root .component) }}
{{- $home := .root.Release.Namespace }}
{{- $common := dict "labels" (include "joulie.labels" (list .root .component) | fromYaml) }}
{{- with .annotations }}{{ $_ := set $common "annotations" . }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- merge (dict "name" $account "namespace" $home) $common | toYaml | nindent 2 }}
{{- range $purpose, $grant := include .grants .root | fromYaml }}
{{- $kind := ternary "ClusterRole" "Role" (empty $grant.namespace) }}
{{- $metadata := merge (dict "name" (printf "%s:%s:%s" $home $account $purpose)) (pick $grant "namespace") $common }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $grant.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $metadata.name | quote }}
subjects:
  - {kind: ServiceAccount, name: {{ $account | quote }}, namespace: {{ $home | quote }}}
{{- end }}
{{- end }}

{{/*
A Deployment's strategy. Takes whether to recreate. The rolling parameters are spelled out so that
Helm owns them, and removes them when the type changes.
*/}}
{{- define "joulie.strategy" -}}
strategy:
  {{- if . }}
  type: Recreate
  {{- else }}
  type: RollingUpdate
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
{{- end }}
