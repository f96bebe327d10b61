{{/* Takes the root and an item of agent.emulated.nodes. The pod waits until the tree exists. */}}
{{- define "joulie.emulatedPaths" -}}
{{- $ := first . }}
{{- $node := last . }}
{{- $root := $.Values.agent.emulated.root }}
{{- $tree := printf "%s/%s" $root $node.name -}}
- {name: host-sys, path: "{{ $tree }}/sys", type: Directory, mountPath: /host-sys, readOnly: {{ $.Values.observeOnly }}}
- {name: proc, path: "{{ $tree }}/proc", type: Directory, mountPath: /emu/proc, readOnly: true}
- {name: cpuinfo, path: "{{ $tree }}/cpuinfo", type: File, mountPath: /emu/cpuinfo, readOnly: true}
- {name: state, path: "{{ $tree }}/state", type: Directory, mountPath: /emu/state}
- {name: bin, path: "{{ $tree }}/bin", type: Directory, mountPath: /emu/bin, readOnly: true}
- {name: lib, path: "{{ $root }}/lib", type: Directory, mountPath: /emu/lib, readOnly: true}
- {name: journal, path: "{{ $root }}/.agents/{{ $node.name }}", type: DirectoryOrCreate, mountPath: /var/lib/joulie}
{{- if $node.devNvidiactl }}
- {name: nvidiactl, path: "{{ $tree }}/dev/nvidiactl", type: File, mountPath: /dev/nvidiactl}
{{- end }}
{{- end }}

{{- if eq .Values.agent.mode "emulated" }}
{{- $agent := .Values.agent }}
{{- range $index, $node := $agent.emulated.nodes }}
{{- $name := printf "agent-emu-%d" $index }}
{{- $own := dict "app.kubernetes.io/component" $name }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "joulie.metadata" (dict "root" $ "component" "agent" "name" $name) | nindent 2 }}
  annotations:
    sim.joulie.io/node: {{ $node.name | quote }}
    sim.joulie.io/profile: {{ $node.profile | default "" | quote }}
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- merge (include "joulie.selectorLabels" (list $ "agent") | fromYaml) $own | toYaml | nindent 6 }}
  template:
    metadata:
      {{- include "joulie.podMetadata" (dict "root" $ "component" "agent" "values" $agent "labels" $own) | nindent 6 }}
    spec:
      {{- include "joulie.nodeAgentPod" (dict
        "root" $
        "node" $node
        "variables" (dict "NODE_NAME" $node.name "HOST_PROC_ROOT" "/emu/proc" "POD_RESOURCES_SOCKET" "/emu/state/kubelet.sock" "PATH" $agent.emulated.path)
        "securityContext" (include "joulie.confined" (list $ 0) | fromYaml)
        "hostPaths" (include "joulie.emulatedPaths" (list $ $node) | fromYamlArray)
        "runtimeClassName" $agent.runtimeClassName) | nindent 6 }}
      nodeSelector: {{ toJson $agent.emulated.hostNodeSelector }}
{{- end }}
{{- end }}
