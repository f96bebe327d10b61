{{- if .Values.schedulerExtender.enabled }}
{{- $values := .Values.schedulerExtender }}
{{- $variables := include "joulie.extenderVariables" . | fromYaml }}
{{- /* Not in the selector, which an upgrade cannot change. */}}
{{- $component := dict "app.kubernetes.io/component" "scheduler-extender" }}
{{- /* It may run beside kube-scheduler. */}}
{{- $tolerations := list }}
{{- range list "control-plane" "master" }}
{{- $tolerations = append $tolerations (dict "key" (printf "node-role.kubernetes.io/%s" .) "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "joulie.metadata" (dict "root" . "component" "scheduler-extender" "labels" $component) | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- include "joulie.strategy" $values.hostNetwork | nindent 2 }}
  selector:
    matchLabels:
      {{- include "joulie.selectorLabels" (list . "scheduler-extender") | nindent 6 }}
  template:
    metadata:
      {{- include "joulie.podMetadata" (dict "root" . "component" "scheduler-extender" "values" $values "labels" (merge dict ($values.podLabels | default dict) $component)) | nindent 6 }}
    spec:
      {{- include "joulie.podBasics" (list . "scheduler-extender") | nindent 6 }}
      {{- include "joulie.placement" (list . $values $tolerations) | nindent 6 }}
      {{- with $values.nodeName }}
      nodeName: {{ quote . }}
      {{- end }}
      hostNetwork: {{ $values.hostNetwork }}
      containers:
        - name: extender
          {{- include "joulie.image" (list . $values) | nindent 10 }}
          command: [joulie, extender]
          env:
            {{- include "joulie.env" (dict "variables" $variables) | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ include "joulie.port" $variables.EXTENDER_ADDR }}}
            - {name: metrics, containerPort: {{ include "joulie.port" $variables.METRICS_ADDR }}}
          {{- include "joulie.probes" . | nindent 10 }}
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- include "joulie.confined" (list . 65532) | nindent 12 }}
          volumeMounts:
            {{- include "joulie.catalogMounts" . | nindent 12 }}
            {{- if $values.tlsSecretName }}
            - {name: tls, mountPath: /etc/joulie-tls, readOnly: true}
            {{- end }}
      volumes:
        {{- include "joulie.catalogVolumes" . | nindent 8 }}
        {{- with $values.tlsSecretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- end }}
