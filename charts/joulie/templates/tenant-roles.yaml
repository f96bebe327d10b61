{{- /* On also where --reuse-values brings no value for it. Only the controller writes a status. */}}
{{- if dig "enabled" true (.Values.tenantRoles | default dict) }}
{{- $read := list "get" "list" "watch" }}
{{- $write := concat $read (list "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $verbs := dict "view" $read "edit" $write }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s:%s" $.Release.Namespace (include "joulie.fullname" (list $ "workloadpolicies")) $role | quote }}
  labels:
    {{- include "joulie.labels" (list $ "workloadpolicies") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- if eq $role "edit" }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules:
  - {apiGroups: [joulie.io], resources: [workloadpolicies], verbs: {{ toJson $verbs }}}
{{- end }}
{{- end }}
