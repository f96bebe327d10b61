{{- /* Helm deletes the guards and their rights together, so this stops the guards first. */}}
{{- if .Values.rbac.create }}
{{- $daemonSet := include "joulie-guard.fullname" . }}
{{- $name := printf "%s-stop" (trunc 58 $daemonSet | trimSuffix "-") }}
{{- $labels := set (include "joulie-guard.labels" . | fromYaml) "app.kubernetes.io/name" $name }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels "annotations" $hook }}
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
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: {{ quote $name }}
      restartPolicy: Never
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ prepend .Values.tolerations (dict "key" .Values.config.taintKey "operator" "Exists") | toJson }}
      containers:
        - name: stop
          {{- include "joulie-guard.image" . | nindent 10 }}
          command: [python, -m, joulie.guard.uninstall]
          args: [{{ quote .Release.Namespace }}, {{ quote $daemonSet }}]
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
{{- end }}
