{{/* Mistakes that the schema cannot see, or cannot explain. */}}

{{- $controller := include "joulie.controllerValues" . | fromYaml }}

{{- if and (gt (int $controller.replicas) 1) (not (include "joulie.isOn" (list . "LEADER_ELECT"))) }}
{{- fail "controllerManager.replicas: more than one needs controllerManager.leaderElection.enabled=true" }}
{{- end }}

{{- /* The controller would stop on it, and leave its limits in force. */}}
{{- $pilot := include "joulie.pilot" . }}
{{- $term := `\s*(!\s*[\w./-]+|[\w./-]+(\s*(==?|!=|[<>])\s*[\w.-]*|\s+(in|notin)\s*\([\w.,\s-]*\))?)\s*` }}
{{- if and $pilot (not (regexMatch (printf "^%s(,%s)*$" $term $term) $pilot)) }}
{{- fail (printf "pilot.nodeSelector: %q is not a label selector like joulie.io/enforce=true" $pilot) }}
{{- end }}

{{- $sleep := dict "variable" "ADAPTIVE_SLEEP" "ability" "sleeps" "what" "policy.sleep.enabled: sleep" }}
{{- $standby := dict "variable" "ADAPTIVE_STANDBY" "ability" "steers" "what" "policy.adaptive.standby: standby" }}
{{- $consolidate := dict "variable" "ADAPTIVE_CONSOLIDATE" "ability" "consolidates" "what" "policy.adaptive.consolidate: consolidation" }}
{{- $dryRun := dict "variable" "CONSOLIDATE_DRY_RUN" "ability" "consolidates" "what" "policy.consolidate.dryRun: consolidation" }}
{{- range $switch := list $sleep $standby $consolidate $dryRun }}
{{- if and (include "joulie.isOn" (list $ .variable)) (not (include "joulie.policyCan" (list $ .ability))) }}
{{- $able := list }}
{{- range $name, $entry := $.Files.Get "files/policies.yaml" | fromYaml }}
{{- if get $entry $switch.ability }}{{ $able = append $able $name }}{{ end }}
{{- end }}
{{- fail (printf "%s needs policy.type=%s" .what (join " or " $able)) }}
{{- end }}
{{- end }}

{{- $windows := dict "policy.consolidate.hours" (dig "consolidate" "hours" list .Values.policy) "policy.sleep.minAwake" (dig "sleep" "minAwake" list .Values.policy) }}
{{- $energy := .Values.energy | default dict }}
{{- $_ := set $windows "energy.tariff" $energy.tariff }}
{{- $_ := set $windows "energy.timeZone" (list (pick $energy "timeZone")) }}
{{- /* Helm takes a zone that it does not know for UTC, and on some machines it knows none. */}}
{{- $knowsZones := ne (dateInZone "MST" 0 "Europe/Zurich") "UTC" }}
{{- range $path, $entries := $windows }}
{{- range $entries }}
{{- if and .start (eq (printf "%05s" .start) (printf "%05s" .end)) }}
{{- fail (printf "%s: the window from %s to %s is empty; for a whole day leave out start and end" $path .start .end) }}
{{- end }}
{{- $zone := .timeZone | default "UTC" }}
{{- $unknown := and $knowsZones (eq (dateInZone "MST" 0 $zone) "UTC") (not (regexMatch "^(Etc/)?(UTC|UCT|Universal|Zulu)$" $zone)) }}
{{- if or $unknown (eq $zone "Local") }}
{{- fail (printf "%s: %q is not a time zone like Europe/Zurich" $path $zone) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $controller.extraEnv }}
{{- if has .name (list "POLICY_TYPE" "ADAPTIVE_SLEEP" "ADAPTIVE_STANDBY" "ADAPTIVE_CONSOLIDATE" "CONSOLIDATE_DRY_RUN" "ENFORCE_NODE_SELECTOR" "PERFORMANCE_NAMESPACES" "LEADER_ELECT" "ENERGY_TEAM_LABEL" "HOST_POWER_BMC" "DEFERRAL" "DEMAND_RESPONSE_SUSPEND_JOBS") }}
{{- fail (printf "controllerManager.extraEnv: the chart must see %s; move it to controllerManager.env" .name) }}
{{- end }}
{{- end }}

{{- with .Values.agent }}
{{- range .extraEnv }}
{{- if and $.Values.observeOnly (eq .name "SIMULATE_ONLY") }}
{{- fail "agent.extraEnv: SIMULATE_ONLY would override observeOnly; remove it" }}
{{- end }}
{{- end }}

{{- if and (eq .mode "pool") (ne (int .pool.replicas) (int .pool.shards)) }}
{{- fail "agent.pool: each shard needs exactly one pod; set replicas and shards to the same number" }}
{{- end }}

{{- if and (has .mode (list "pool" "emulated")) (hasSuffix "joulie-py-node" (dig "image" "repository" "" .)) }}
{{- fail (printf "agent.image.repository: mode %s needs the full image; remove this value" .mode) }}
{{- end }}

{{- if and .runtimeClassName (dig "gpuOperator" "nri" false .) }}
{{- fail "agent.gpuOperator.nri: in that mode the GPU Operator makes no RuntimeClass; remove agent.runtimeClassName" }}
{{- end }}

{{- if .emulated.fuse }}
{{- fail "agent.emulated.fuse: the simulator keeps plain files and has no FUSE mode; remove it" }}
{{- end }}

{{- $seen := dict }}
{{- range .emulated.nodes }}
{{- if hasKey $seen .name }}
{{- fail (printf "agent.emulated.nodes: %s is listed twice; remove one" .name) }}
{{- end }}
{{- $_ := set $seen .name true }}
{{- end }}
{{- end }}
