{{/* Each component's variables, as a map in YAML. Later sources win. */}}

{{- define "joulie.commonVariables" -}}
{{- with .Values.hardwareCatalog }}
{{- if .enabled -}}
HARDWARE_CATALOG_PATH: {{ printf "%s/%s" .mountPath .key | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "joulie.controllerVariables" -}}
{{- $values := include "joulie.controllerValues" . | fromYaml }}
{{- $policy := .Values.policy }}
{{- $env := include "joulie.commonVariables" . | fromYaml }}
{{- $_ := set $env "METRICS_ADDR" (printf ":%v" $values.service.port) }}
{{- $_ := set $env "POD_NAMESPACE" .Release.Namespace }}
{{- $_ := set $env "LEADER_ELECT" $values.leaderElection.enabled }}
{{- $_ := set $env "POLICY_TYPE" $policy.type }}
{{- $_ := set $env "ADAPTIVE_SLEEP" $policy.sleep.enabled }}
{{- with $policy.performanceNamespaces }}{{ $_ := set $env "PERFORMANCE_NAMESPACES" (join "," .) }}{{ end }}
{{- range $group := list "adaptive" "sleep" "wake" "consolidate" "signal" }}
{{- range $key, $value := omit (get $policy $group | default dict) "enabled" }}
{{- $_ := set $env (printf "%s_%s" $group (snakecase $key) | upper) $value }}
{{- end }}
{{- end }}
{{- range $key, $value := .Values.energy }}
{{- $_ := set $env (printf "ENERGY_%s" (snakecase $key) | upper) $value }}
{{- end }}
{{- range $key, $value := .Values.deferral }}
{{- $_ := set $env (printf "DEFERRAL_%s" (snakecase $key) | upper | trimSuffix "_ENABLED") $value }}
{{- end }}
{{- range $key, $value := .Values.demandResponse }}
{{- $_ := set $env (printf "DEMAND_RESPONSE_%s" (snakecase $key) | upper) $value }}
{{- end }}
{{- $names := dict "price" "PRICE_FORECAST" "priceUnit" "PRICE_FORECAST_UNIT" "carbon" "CARBON_FORECAST" "interval" "FORECAST_INTERVAL" }}
{{- range $key, $value := .Values.forecasts }}{{ $_ := set $env (get $names $key) $value }}{{ end }}
{{- with (.Values.pilot | default dict).nodeSelector }}{{ $_ := set $env "ENFORCE_NODE_SELECTOR" . }}{{ end }}
{{- $env = mergeOverwrite $env $values.env }}
{{- /* A pilot's saving is that of its limits, while observeOnly estimates that of every switch. */}}
{{- if and ($env.ENFORCE_NODE_SELECTOR | default "" | toString | trim) (not .Values.observeOnly) }}{{ include "joulie.holdOff" $env }}{{ end }}
{{- $levers := $env.ENERGY_LEVERS | default (include "joulie.levers" (list . $env)) }}
{{- $_ := set $env "ENERGY_LEVERS" (join "," $levers) }}
{{- if .Values.observeOnly }}
{{- $_ := set $env "ENERGY_WHAT_IF" true }}
{{- include "joulie.holdOff" $env }}
{{- end }}
{{- toYaml $env }}
{{- end }}

{{/* The selector of the pilot's nodes, however it was set. Empty without a pilot. */}}
{{- define "joulie.pilot" -}}
{{- (include "joulie.controllerVariables" . | fromYaml).ENFORCE_NODE_SELECTOR | default "" | toString | trim }}
{{- end }}

{{/* Turns off, in the controller's variables, whatever taints a node or stops a pod. */}}
{{- define "joulie.holdOff" -}}
{{- $_ := set . "ADAPTIVE_SLEEP" false }}
{{- $_ := set . "ADAPTIVE_STANDBY" false }}
{{- $_ := set . "DEMAND_RESPONSE_SUSPEND_JOBS" false }}
{{- if include "joulie.isTrue" .ADAPTIVE_CONSOLIDATE }}{{ $_ := set . "CONSOLIDATE_DRY_RUN" true }}{{ end }}
{{- $_ := set . "ADAPTIVE_CONSOLIDATE" false }}
{{- end }}

{{/*
What the estimate of the saving credits to Joulie. Takes the root and the controller's variables, as
they are before observeOnly holds any off. A policy that steers also scores by marginal energy.
*/}}
{{- define "joulie.levers" -}}
{{- $ := first . }}
{{- $env := last . }}
{{- $policies := $.Files.Get "files/policies.yaml" | fromYaml }}
{{- $can := get $policies (toString $env.POLICY_TYPE | trim | lower) | default dict }}
{{- $evicts := and $can.consolidates (include "joulie.isTrue" $env.ADAPTIVE_CONSOLIDATE) (not (include "joulie.isTrue" $env.CONSOLIDATE_DRY_RUN)) }}
{{- $extender := mergeOverwrite (pick $env "POLICY_TYPE" "ADAPTIVE_PLACEMENT") ($.Values.schedulerExtender.env | default dict) }}
{{- $unplaced := has (toString $extender.ADAPTIVE_PLACEMENT | trim | lower) (list "false" "0" "no" "off") }}
{{- $scores := and $.Values.schedulerExtender.enabled (dig (toString $extender.POLICY_TYPE | trim | lower) "steers" false $policies) (not $unplaced) -}}
limits
{{- if and $can.sleeps (include "joulie.isTrue" $env.ADAPTIVE_SLEEP) }},sleep{{ end }}
{{- if or $evicts $scores (and $can.steers (include "joulie.isTrue" $env.ADAPTIVE_STANDBY)) }},placement{{ end }}
{{- if $evicts }},consolidation{{ end }}
{{- end }}

{{/* Whether a switch of the controller is on, however it was set. Takes the root and its name. */}}
{{- define "joulie.isOn" -}}
{{- include "joulie.isTrue" (get (include "joulie.controllerVariables" (first .) | fromYaml) (last .)) }}
{{- end }}

{{- define "joulie.isTrue" -}}
{{- if has (toString . | trim | lower) (list "true" "1" "yes" "on") }}true{{ end }}
{{- end }}

{{/* Whether the controller may evict pods. */}}
{{- define "joulie.evicts" -}}
{{- if not (include "joulie.isOn" (list . "CONSOLIDATE_DRY_RUN")) }}{{ include "joulie.isOn" (list . "ADAPTIVE_CONSOLIDATE") }}{{ end }}
{{- end }}

{{/* Whether the chosen policy can do something. Takes the root and a key of files/policies.yaml. */}}
{{- define "joulie.policyCan" -}}
{{- $policy := (include "joulie.controllerVariables" (first .) | fromYaml).POLICY_TYPE }}
{{- if (first .).Files.Get "files/policies.yaml" | fromYaml | dig (toString $policy | trim | lower) (last .) false }}true{{ end }}
{{- end }}

{{/* The extender must see the policy, the labels and the namespaces as the controller does. */}}
{{- define "joulie.extenderVariables" -}}
{{- $values := .Values.schedulerExtender }}
{{- $env := dict "EXTENDER_ADDR" (printf ":%v" $values.port) "METRICS_ADDR" (printf ":%v" $values.metricsPort) }}
{{- range $name, $value := include "joulie.controllerVariables" . | fromYaml }}
{{- if regexMatch "^((ADAPTIVE|SLEEP|WAKE|CONSOLIDATE)_.*|POLICY_TYPE|POWER_PROFILE_LABEL|GPU_PRODUCT_LABEL_KEYS|ENFORCE_NODE_SELECTOR|POD_NAMESPACE|PERFORMANCE_NAMESPACES)$" $name }}
{{- $_ := set $env $name $value }}
{{- end }}
{{- end }}
{{- if $values.tlsSecretName }}
{{- $_ := set $env "EXTENDER_TLS_CERT_FILE" "/etc/joulie-tls/tls.crt" }}
{{- $_ := set $env "EXTENDER_TLS_KEY_FILE" "/etc/joulie-tls/tls.key" }}
{{- end }}
{{- mergeOverwrite $env (include "joulie.commonVariables" . | fromYaml) $values.env | toYaml }}
{{- end }}

{{/* Takes the root and the variables of the agent's mode. */}}
{{- define "joulie.agentVariables" -}}
{{- $ := first . }}
{{- $env := dict "METRICS_ADDR" (printf ":%v" $.Values.agent.service.port) }}
{{- $shared := pick (include "joulie.controllerVariables" $ | fromYaml) "RESERVED_LABEL_KEY" }}
{{- $env = mergeOverwrite $env $shared (include "joulie.commonVariables" $ | fromYaml) (last .) $.Values.agent.env }}
{{- if $.Values.observeOnly }}{{ $_ := set $env "SIMULATE_ONLY" true }}{{ end }}
{{- toYaml $env }}
{{- end }}

{{/*
A container's `env`. Takes `variables`, and optionally `fields` (the pod's, by variable) and `extra`
(items to append). A name stands only once, as server-side apply demands.
*/}}
{{- define "joulie.env" -}}
{{- $items := dict }}
{{- range $name, $path := .fields }}
{{- $_ := set $items $name (dict "name" $name "valueFrom" (dict "fieldRef" (dict "fieldPath" $path))) }}
{{- end }}
{{- range $name, $value := .variables }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $items $name (dict "name" $name "value" (ternary $value (toJson $value) (kindIs "string" $value))) }}
{{- end }}
{{- end }}
{{- range .extra }}{{ $_ := unset $items .name }}{{ end }}
{{- $env := list }}
{{- range $items }}{{ $env = append $env . }}{{ end }}
{{- concat $env (.extra | default list) | toYaml }}
{{- end }}

{{/* The port of an address such as ":8080". */}}
{{- define "joulie.port" -}}
{{ splitList ":" . | last | int }}
{{- end }}
