apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "joulie-guard.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "joulie-guard.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "joulie-guard.selectorLabels" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable | default (include "joulie-guard.maxUnavailable" .) }}
  template:
    metadata:
      labels:
        {{- merge (include "joulie-guard.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The guard reads its config once, so a change must restart it.
        checksum/config: {{ toJson .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "joulie-guard.serviceAccountName" . | quote }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {{ include "joulie-guard.podSecurityContext" . }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations:
        # Every effect, for ever: a guard kept off its node could not remove the taint.
        - key: {{ .Values.config.taintKey | quote }}
          operator: Exists
        - {key: joulie.io/power-budget, operator: Exists}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
        - name: guard
          {{- include "joulie-guard.image" . | nindent 10 }}
          command: [joulie, guard]
          args: [--config, /etc/kube-dethrottler/config.yaml]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: METRICS_ADDR
              value: ":{{ .Values.metricsPort }}"
            - name: LOG_LEVEL
              value: {{ .Values.logLevel }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metricsPort }}
          # Ten minutes, because Python starts slowly on an overloaded node.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          # Patient, because an overloaded node answers slowly and a restart lifts the taint.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          # No host path: the container's own /proc and /sys show the host's load and CPUs.
          volumeMounts:
            - name: config
              mountPath: /etc/kube-dethrottler
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: {{ include "joulie-guard.fullname" . | quote }}
