{{- /* Helm deletes the guards and their rights together, so this stops the guards first. */}}
{{- if .Values.rbac.create }}
{{- $daemonSet := include "joulie-guard.fullname" . }}
{{- $name := printf "%s-stop" (trunc 58 $daemonSet | trimSuffix "-") }}
{{- $labels := set (include "joulie-guard.labels" . | fromYaml) "app.kubernetes.io/name" $name }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels "annotations" $hook }}
{{- /* Those of the present quota, and any that a larger one left. */}}
{{- $leases := list }}
{{- range until (int .Values.config.maxTaintedNodes) }}{{ $leases = append $leases (printf "joulie-guard-%d" .) }}{{ end }}
{{- if .Release.IsUpgrade }}
{{- range (lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace "").items }}
{{- if dig "labels" "joulie.io/guard-slot" "" .metadata }}{{ $leases = append $leases .metadata.name }}{{ end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ quote $daemonSet }}], verbs: [get, delete]}
  {{- with $leases }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ uniq . | toJson }}, verbs: [delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{- $_ := set $hook "helm.sh/hook-weight" "1" }}
{{- $_ := set $hook "helm.sh/hook-output-log-policy" "hook-failed" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  backoffLimit: 2
  # Should Helm be interrupted, a Job that cannot start must not wait to act on a later install.
  activeDeadlineSeconds: 900
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: {{ quote $name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      restartPolicy: Never
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {{ include "joulie-guard.podSecurityContext" . }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations:
        - {key: {{ .Values.config.taintKey | quote }}, operator: Exists}
        - {key: joulie.io/sleeping, operator: Exists}
        - {key: joulie.io/power-budget, operator: Exists}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      # A node with the sleep taint may be shutting down. That of Joulie's controller never is.
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                namespaceSelector: {}
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: joulie-controller-manager}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: joulie.io/sleep, operator: NotIn, values: ["true"]}
      containers:
        - name: stop
          {{- include "joulie-guard.image" . | nindent 10 }}
          command: [python, -m, joulie.guard.uninstall]
          args: [{{ quote .Release.Namespace }}, {{ quote $daemonSet }}]
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
{{- end }}
