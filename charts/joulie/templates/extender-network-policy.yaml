{{- $values := .Values.schedulerExtender }}
{{- $policy := $values.networkPolicy | default dict }}
{{- if and $values.enabled $policy.enabled }}
{{- /* A rule without peers would admit everyone. */}}
{{- if not $policy.schedulers }}
{{- fail "schedulerExtender.networkPolicy.schedulers: list where kube-scheduler calls from, such as [{ipBlock: {cidr: 10.0.0.0/28}}]" }}
{{- end }}
{{- if $values.hostNetwork }}
{{- fail "schedulerExtender.networkPolicy.enabled: a NetworkPolicy does not protect a pod with schedulerExtender.hostNetwork; turn one of them off" }}
{{- end }}
{{- $variables := include "joulie.extenderVariables" . | fromYaml }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "joulie.metadata" (dict "root" . "component" "scheduler-extender") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "joulie.selectorLabels" (list . "scheduler-extender") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ include "joulie.port" $variables.EXTENDER_ADDR }}
      from: {{ toJson $policy.schedulers }}
    - ports:
        - port: {{ include "joulie.port" $variables.METRICS_ADDR }}
      {{- with $policy.scrapers }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
