{{/*
A hook may run on a node with the sleep taint, but that node may be shutting down. So it prefers the
controller's node, which never sleeps, and the nodes that have not opted in.
*/}}
{{- define "joulie.awakeAffinity" -}}
podAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{ include "joulie.selectorLabels" (list . "controller-manager") | fromYaml | toJson }}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      preference:
        matchExpressions:
          - {key: joulie.io/sleep, operator: NotIn, values: ["true"]}
{{- end }}

{{/* Takes the event. Helm prints a failed Job's log before it deletes the Job. */}}
{{- define "joulie.hookAnnotations" -}}
helm.sh/hook: {{ . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{/*
A Job that runs `joulie COMMAND` as a hook, with rights that exist only meanwhile. Takes `root`,
`event`, `command` and `args`.
*/}}
{{- define "joulie.hook" -}}
{{- $root := .root }}
{{- $values := include "joulie.controllerValues" $root | fromYaml }}
{{- $_ := set $values "affinity" (include "joulie.awakeAffinity" $root | fromYaml) }}
{{- $hook := include "joulie.hookAnnotations" .event | fromYaml }}
{{- $epoch := toDate "2006-01-02Z07:00" "1970-01-01Z" }}
{{ include "joulie.account" (dict "root" $root "component" .command "grants" (printf "joulie.%sRights" .command) "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "joulie.metadata" (dict "root" $root "component" .command) | nindent 2 }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # Should Helm be interrupted, a Job that cannot start must not wait to act on a later install.
  activeDeadlineSeconds: {{ dateModify $root.Values.uninstall.timeout $epoch | unixEpoch | add 600 }}
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        {{- include "joulie.labels" (list $root .command) | nindent 8 }}
    spec:
      {{- include "joulie.podBasics" (list $root .command) | nindent 6 }}
      {{- include "joulie.placement" (list $root $values (list (dict "key" "joulie.io/sleeping" "operator" "Exists"))) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: {{ .command }}
          {{- include "joulie.image" (list $root $values) | nindent 10 }}
          command: [joulie, {{ .command }}]
          args: {{ toJson .args }}
          env:
            - {name: POD_NAMESPACE, value: {{ quote $root.Release.Namespace }}}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- include "joulie.confined" (list $root 65532) | nindent 12 }}
{{- end }}

{{- /* While the agents still run. If a node does not confirm, Helm removes nothing. */}}
{{ include "joulie.hook" (dict "root" . "event" "pre-delete" "command" "release" "args" (list "--timeout" .Values.uninstall.timeout)) }}

{{- /*
The marker would keep the guard and a later install idle. By now the components have lost their
accounts, and an agent changes nothing that it cannot first record in the cluster.
*/}}
{{ include "joulie.hook" (dict "root" . "event" "post-delete" "command" "resume" "args" list) }}
{{- $last := include "joulie.hookAnnotations" "post-delete" | fromYaml }}
{{- /* The release's own quota has gone by now. */}}
{{ include "joulie.priorityQuota" (dict "root" . "component" "resume" "annotations" $last) }}
---
# The controller makes its Lease itself. As a hook, Helm replaces it and then deletes it.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: joulie-controller-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "joulie.labels" (list . "controller-manager") | fromYaml | toJson }}
  annotations: {{ toJson $last }}
