{{- $values := include "joulie.controllerValues" . | fromYaml }}
{{- $variables := include "joulie.controllerVariables" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "joulie.metadata" (dict "root" . "component" "controller-manager") | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- /* Without an election, an old and a new pod would both write. */}}
  {{- include "joulie.strategy" (empty (include "joulie.isOn" (list . "LEADER_ELECT"))) | nindent 2 }}
  selector:
    matchLabels:
      {{- include "joulie.selectorLabels" (list . "controller-manager") | nindent 6 }}
  template:
    metadata:
      {{- include "joulie.podMetadata" (dict "root" . "component" "controller-manager" "values" $values) | nindent 6 }}
    spec:
      {{- include "joulie.podBasics" (list . "controller-manager") | nindent 6 }}
      {{- include "joulie.placement" (list . $values list) | nindent 6 }}
      containers:
        - name: controller
          {{- include "joulie.image" (list . $values) | nindent 10 }}
          command: [joulie, controller]
          env:
            {{- include "joulie.env" (dict "variables" $variables "fields" (dict "NODE_NAME" "spec.nodeName") "extra" $values.extraEnv) | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ include "joulie.port" $variables.METRICS_ADDR }}}
          {{- include "joulie.probes" . | nindent 10 }}
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- include "joulie.confined" (list . 65532) | nindent 12 }}
          volumeMounts: {{ concat (include "joulie.catalogMounts" . | fromYamlArray) $values.extraVolumeMounts | toJson }}
      volumes: {{ concat (include "joulie.catalogVolumes" . | fromYamlArray) $values.extraVolumes | toJson }}
