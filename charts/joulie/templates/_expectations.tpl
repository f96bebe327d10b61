{{/* What the chosen policy and switches are expected to do, for the notes. docs/results.md has the figures. */}}
{{- define "joulie.expectations" -}}
{{- $env := include "joulie.controllerVariables" . | fromYaml }}
{{- $levers := splitList "," $env.ENERGY_LEVERS -}}
What to expect, going by simulations:
{{- if include "joulie.policyCan" (list . "measures") }}
- The adaptive policy slows standard work by at most {{ $env.ADAPTIVE_MAX_SLOWDOWN | default "10%" }}, and leaves performance pods at full speed.
{{- $plans := has (toString $env.GOVERNOR_CONTROL | trim | lower) (list "gpu" "all") }}
{{- $writes := include "joulie.isTrue" (.Values.agent.env | default dict).GOVERNOR_WRITES }}
{{- if and $plans $writes }}
- GPUs get clock ceilings where they have them. Limits alone save a few percent at most.
{{- else }}
- GPUs get only power caps, which save almost nothing. For clock ceilings, set
  {{- if not $plans }} controllerManager.env.GOVERNOR_CONTROL=gpu{{ end }}{{ if not (or $plans $writes) }} and{{ end }}
  {{- if not $writes }} agent.env.GOVERNOR_WRITES=true{{ end }}.
{{- end }}
{{- if and (include "joulie.pilot" .) (not .Values.observeOnly) }}
- A pilot powers no node off, so it shows only the smaller part of the saving.
{{- else if not (has "sleep" $levers) }}
- No node is powered off, so idle power stays. Most of the saving needs policy.sleep.enabled.
{{- else if not (has "consolidation" $levers) }}
- Empty nodes sleep, but a service's node never empties without policy.adaptive.consolidate.
{{- else }}
- Pods are packed and empty nodes sleep, which saves the most where the cluster has room to spare.
{{- end }}
{{- else }}
- The policy {{ $env.POLICY_TYPE }} gives eco nodes fixed caps, whatever runs on them. That saves little,
  a few percent at most, and with the default caps it can slow jobs by a quarter or more.
- The files in the chart's presets/ choose the adaptive policy, which keeps to a slowdown limit.
{{- end }}
`kubectl joulie check` says what stands between this cluster and a saving.
{{- end }}
