{{- define "joulie-guard.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "joulie-guard.fullname" -}}
{{- $name := include "joulie-guard.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "joulie-guard.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "joulie-guard.fullname" .) }}
{{- end }}

{{- define "joulie-guard.selectorLabels" -}}
app.kubernetes.io/name: {{ include "joulie-guard.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "joulie-guard.labels" -}}
{{ include "joulie-guard.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/part-of: joulie
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
A packaged chart takes the node image, but only while the values name the image that was published
with the chart: a mirror or another tag may have no node image.
*/}}
{{- define "joulie-guard.image" -}}
{{- $image := .Values.image }}
{{- $untouched := and (eq $image.repository (index .Chart.Annotations "joulie.io/published-image")) (not $image.tag) -}}
image: "{{ $image.repository }}{{ if $untouched }}-node{{ end }}:{{ $image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* OpenShift assigns a user from the namespace's range, and refuses the default one. */}}
{{- define "joulie-guard.podSecurityContext" -}}
{{- $context := deepCopy (.Values.podSecurityContext | default dict) }}
{{- $value := dig "platform" "openshift" "auto" .Values.AsMap | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- range list "runAsUser" "runAsGroup" }}
{{- if eq (get $context . | int) 65532 }}{{ $_ := unset $context . }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{/*
A role and its binding to the guard. Takes `root`, `purpose`, `rules` and, unless the role is
cluster-wide, `namespace`.
*/}}
{{- define "joulie-guard.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace (include "joulie-guard.fullname" .root) .purpose }}
{{- $metadata := dict "name" $name "labels" (include "joulie-guard.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "joulie-guard.serviceAccountName" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/*
A tenth of the pods, beside those on nodes that Joulie has put to sleep. Kubernetes counts those as
unavailable until they wake, so they alone could stop a rollout.
*/}}
{{- define "joulie-guard.maxUnavailable" -}}
{{- $status := (lookup "apps/v1" "DaemonSet" .Release.Namespace (include "joulie-guard.fullname" .)).status | default dict }}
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
