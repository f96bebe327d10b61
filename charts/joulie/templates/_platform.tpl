{{/*
What differs between clusters. `helm upgrade --reuse-values` leaves out every value that the
installed chart did not have, so each of these may be absent.
*/}}

{{- define "joulie.onOpenShift" -}}
{{- $value := dig "platform" "openshift" "auto" .Values.AsMap | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{/* Takes the root and the name of a SecurityContextConstraints. A grant, as in _rights.tpl. */}}
{{- define "joulie.useScc" -}}
{{- if include "joulie.onOpenShift" (first .) }}
scc:
  namespace: {{ (first .).Release.Namespace | quote }}
  rules:
    - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ last . }}], verbs: [use]}
{{- end }}
{{- end }}

{{/* A container's security context without privileges. Takes the root and the user's id. */}}
{{- define "joulie.confined" -}}
{{- $user := last . -}}
runAsNonRoot: {{ ne $user 0 }}
{{- /* OpenShift assigns a user from the namespace's range, and refuses any other. */}}
{{- if or (eq $user 0) (not (include "joulie.onOpenShift" (first .))) }}
runAsUser: {{ $user }}
runAsGroup: {{ $user }}
{{- end }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/*
The ResourceQuota without which GKE refuses a pod of a system priority class. It has only to exist,
so it limits nothing. Takes `root`, `component`, and optionally `annotations`.
*/}}
{{- define "joulie.priorityQuota" -}}
{{- $value := dig "platform" "priorityQuota" "auto" .root.Values.AsMap | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") (contains "-gke." .root.Capabilities.KubeVersion.Version)) }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "joulie.metadata" . | nindent 2 }}
  annotations: {{ .annotations | default dict | toJson }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
{{- end }}

{{/* A budget that is too tight could never recover without its agents and its controller. */}}
{{- define "joulie.budgetToleration" -}}
{key: joulie.io/power-budget, operator: Exists}
{{- end }}

{{/* The tolerations of the power budget's taint and of each guard's, as a list. */}}
{{- define "joulie.ownTolerations" -}}
- {{ include "joulie.budgetToleration" . }}
{{- range prepend (.Values.guardTaintKeys | default list) "kube-dethrottler/high-load" | uniq }}
- {key: {{ quote . }}, operator: Exists}
{{- end }}
{{- end }}
