{{- /* GKE refuses a pod of a system priority class unless this exists. It limits nothing. */}}
{{- $value := dig "platform" "priorityQuota" "auto" .Values.AsMap | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") (contains "-gke." .Capabilities.KubeVersion.Version)) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "joulie-guard.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "joulie-guard.labels" . | nindent 4 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
