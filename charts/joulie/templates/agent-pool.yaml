{{- if eq .Values.agent.mode "pool" }}
{{- $pool := .Values.agent.pool }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "joulie.metadata" (dict "root" . "component" "agent" "name" "agent-pool") | nindent 2 }}
spec:
  replicas: {{ $pool.replicas }}
  serviceName: {{ include "joulie.fullname" (list . "agent-metrics") | quote }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "joulie.selectorLabels" (list . "agent") | nindent 6 }}
  template:
    metadata:
      {{- include "joulie.podMetadata" (dict "root" . "component" "agent" "values" .Values.agent) | nindent 6 }}
    spec:
      {{- include "joulie.agentPod" (dict
        "root" .
        "variables" (dict "AGENT_MODE" "pool" "POOL_SHARDS" $pool.shards "POOL_NODE_SELECTOR" $pool.nodeSelector)
        "fields" (dict "POD_NAME" "metadata.name")
        "securityContext" (include "joulie.confined" (list . 65532) | fromYaml)) | nindent 6 }}
      nodeSelector: {{ toJson $pool.podNodeSelector }}
      tolerations: {{ include "joulie.ownTolerations" . | fromYamlArray | toJson }}
{{- end }}
