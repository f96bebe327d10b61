apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "joulie-guard.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "joulie-guard.labels" . | nindent 4 }}
data:
  {{- /* JSON is YAML too. toYaml puts load1m, load5m and load15m in another order each time. */}}
  config.yaml: |
    {{- toPrettyJson .Values.config | nindent 4 }}
