{{- /*
Prints a Deployment or StatefulSet with the watchdog in it, and the objects that go with that:

  {{ include "watchdog-sidecar.add" (list . "NAME OF THE TEMPLATE THAT PRINTS IT") }}

All of it is read from k8s/, a link to the kustomize files, so that the two cannot differ.
*/}}
{{- define "watchdog-sidecar.add" }}
  {{- $root := first . }}
  {{- $library := index $root.Subcharts "watchdog-sidecar" }}
  {{- $values := $library.Values }}
  {{- $workload := include (last .) $root | fromYaml }}
  {{- if not (dig "spec" "template" "spec" "containers" nil $workload) }}
    {{- fail (printf "watchdog-sidecar: %s does not print a Deployment. %s" (last .) ($workload.Error | default "")) }}
  {{- end }}
  {{- $text := include "watchdog-sidecar.config" $values.config }}
  {{- $config := fromYaml $text }}
  {{- $evicts := false }}
  {{- range $config.pools }}
    {{- $evicts = or $evicts (dig "evict" (dig "evict" false ($config.defaults | default dict)) (. | default dict)) }}
  {{- end }}
  {{- $name := printf "%s-watchdog" $workload.metadata.name }}
  {{- $namespace := $workload.metadata.namespace | default $root.Release.Namespace }}
  {{- include "watchdog-sidecar.patch" (list $library $workload.spec.template $name $evicts) }}

  {{- /* Each file, with what is changed in it. */}}
  {{- $selector := dict "selector" $workload.spec.selector }}
  {{- $objects := dict "configmap" (dict "data" (dict "watchdog.yaml" $text)) }}
  {{- if $values.podMonitor }}
    {{- $_ := set $objects "podmonitor" (dict "spec" $selector) }}
  {{- end }}
  {{- if $values.prometheusRule }}
    {{- $_ := set $objects "prometheusrule" dict }}
  {{- end }}
  {{- if $evicts }}
    {{- $account := dict "kind" "ServiceAccount" "name" ($workload.spec.template.spec.serviceAccountName | default "default") }}
    {{- $_ := set $objects "evict/role" dict }}
    {{- $_ := set $objects "evict/role-binding" (dict "roleRef" (dict "name" $name) "subjects" (list $account)) }}
    {{- /* These two belong to no namespace, so their name must tell releases apart. */}}
    {{- $policy := dict "name" (printf "%s.%s" $name $namespace) }}
    {{- $_ := set $objects "evict/policy" (dict "metadata" $policy) }}
    {{- $_ := set $objects "evict/policy-binding" (dict "metadata" $policy "spec" (dict "policyName" $policy.name)) }}
    {{- if $values.budget.enabled }}
      {{- $_ := set $objects "evict/budget" (dict "spec" (merge (pick $values.budget "maxUnavailable") $selector)) }}
    {{- end }}
  {{- end }}
  {{- range $file, $changes := $objects }}
    {{- $object := $library.Files.Get (printf "k8s/%s.yaml" $file) | fromYaml }}
    {{- $_ := unset ($object.spec | default dict) "selector" }}
    {{- $_ := set $object "metadata" ($changes.metadata | default (dict "name" $name "namespace" $namespace)) }}
    {{- $_ := set $object.metadata "labels" ($workload.metadata.labels | default dict) }}
---
{{ mergeOverwrite $object $changes | toYaml }}
  {{- end }}
---
{{ toYaml $workload }}
{{ end }}

{{- /* The config as text. Helm sorts a mapping's keys, which would change the pool that a process belongs to. */}}
{{- define "watchdog-sidecar.config" }}
  {{- $text := required "watchdog-sidecar.config is not set. Give it the watchdog's config, after `config: |`" . }}
  {{- if not (kindIs "string" $text) }}
    {{- if gt (len ($text.pools | default dict)) 1 }}
      {{- fail "watchdog-sidecar.config would lose the order of its pools. Make it text, with `config: |`" }}
    {{- end }}
    {{- $text = toYaml $text }}
  {{- end }}
  {{- with (fromYaml $text).Error }}
    {{- fail (printf "watchdog-sidecar.config is not valid YAML: %s" .) }}
  {{- end }}
  {{- $text }}
{{- end }}
