{{- $account := include "joulie-simulator.fullname" . }}
{{- $name := printf "%s:%s" .Release.Namespace $account }}
{{- $runs := toString .Values.rbac.workloadRuns }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "joulie-simulator.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "joulie-simulator.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [ghostgpu.dev], resources: [gpumodels, gpupools], verbs: [get, list, watch]}
  - {apiGroups: [ghostgpu.dev], resources: [gpupools/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, watch, create, patch, delete]}
  {{- if or (eq $runs "true") (and (eq $runs "auto") .Values.emulate.enabled) }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  - {apiGroups: [joulie.io], resources: [nodetwins], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "joulie-simulator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name | quote }}
subjects:
  - {kind: ServiceAccount, name: {{ $account | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- if and .Values.emulate.enabled (include "joulie-simulator.onOpenShift" .) }}
---
# For the trees' host path. It is a Role, so that the right holds in this namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "joulie-simulator.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "joulie-simulator.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
