{{- $emulate := .Values.emulate }}
{{- $variables := include "joulie-simulator.variables" . | fromYaml }}
{{- $openshift := include "joulie-simulator.onOpenShift" . }}
{{- if $emulate.fuse }}
{{- fail "emulate.fuse: the simulator keeps plain files and has no FUSE mode; remove it" }}
{{- end }}
{{- if and $emulate.enabled (eq (empty $emulate.clusterSpec) (empty $emulate.clusterSpecConfigMap)) }}
{{- fail "emulate: set exactly one of clusterSpec and clusterSpecConfigMap" }}
{{- end }}
{{- $specMap := $emulate.clusterSpecConfigMap | default "joulie-simulator-cluster-spec" }}
{{- if and $emulate.enabled $emulate.clusterSpec }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set (include "joulie-simulator.metadata" . | fromYaml) "name" $specMap | toYaml | nindent 2 }}
data:
  cluster-spec.yaml: {{ toJson $emulate.clusterSpec }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "joulie-simulator.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # Two simulators would both run the pods, and cannot share the trees.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "joulie-simulator.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "joulie-simulator.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The spec is read once, so a change must restart the simulator.
        checksum/cluster-spec: {{ sha256sum $emulate.clusterSpec | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "joulie-simulator.fullname" . | quote }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ merge dict (ternary $emulate.nodeSelector dict $emulate.enabled) .Values.nodeSelector | toJson }}
      tolerations: {{ concat (.Values.tolerations | default list) (list (dict "key" "kube-dethrottler/high-load" "operator" "Exists") (dict "key" "joulie.io/power-budget" "operator" "Exists")) | uniq | toJson }}
      containers:
        - name: simulator
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [joulie, simulator]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- range $name, $value := omit $variables "POD_NAME" }}
            {{- if not (kindIs "invalid" $value) }}
            - name: {{ quote $name }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | toJson }}
            {{- end }}
            {{- end }}
          ports:
            {{- range $name, $port := include "joulie-simulator.ports" . | fromYaml }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          # Ten minutes, because the trees of a large cluster take a while to write.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # Patient, because a restart begins the simulated world anew.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          resources: {{ toJson .Values.resources }}
          # The kubelet makes the trees' directory for root.
          securityContext:
            runAsNonRoot: {{ not $emulate.enabled }}
            {{- /* OpenShift assigns a user from the namespace's range, and refuses any other. */}}
            {{- if or $emulate.enabled (not $openshift) }}
            runAsUser: {{ ternary 0 65532 $emulate.enabled }}
            runAsGroup: {{ ternary 0 65532 $emulate.enabled }}
            {{- end }}
            {{- if and $emulate.enabled $openshift }}
            seLinuxOptions: {type: spc_t}
            {{- end }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: node-classes, mountPath: /etc/joulie-sim, readOnly: true}
            - {name: hardware-catalog, mountPath: /etc/joulie-sim-catalog, readOnly: true}
            - {name: workload-trace, mountPath: /etc/joulie-sim-trace, readOnly: true}
            {{- if $emulate.enabled }}
            - {name: cluster-spec, mountPath: /etc/joulie-sim-spec, readOnly: true}
            - {name: trees, mountPath: {{ quote $emulate.root }}}
            {{- if $emulate.profilesConfigMap }}
            - {name: profiles, mountPath: /etc/joulie-sim-profiles, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $purpose, $map := .Values.configMaps }}
        - {name: {{ kebabcase $purpose }}, configMap: {name: {{ quote $map.name }}, optional: true}}
        {{- end }}
        {{- if $emulate.enabled }}
        - {name: cluster-spec, configMap: {name: {{ quote $specMap }}}}
        - {name: trees, hostPath: {path: {{ quote $emulate.root }}, type: DirectoryOrCreate}}
        {{- with $emulate.profilesConfigMap }}
        - {name: profiles, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
