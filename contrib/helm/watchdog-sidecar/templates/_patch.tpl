{{- /* Does to a pod template what kustomize does with sidecar.yaml and evict/pod.yaml. It prints nothing. */}}
{{- define "watchdog-sidecar.patch" }}
  {{- $library := index . 0 }}
  {{- $template := index . 1 }}
  {{- $configMap := index . 2 }}
  {{- $evicts := index . 3 }}
  {{- $values := $library.Values }}
  {{- $pod := $template.spec }}
  {{- $patch := ($library.Files.Get "k8s/sidecar.yaml" | fromYaml).spec.template }}
  {{- $sidecar := first $patch.spec.initContainers }}

  {{- $app := dict }}
  {{- range $pod.containers }}
    {{- if eq .name ($values.container | default (first $pod.containers).name) }}
      {{- $app = . }}
    {{- end }}
  {{- end }}
  {{- if not $app }}
    {{- fail (printf "watchdog-sidecar.container: the pod has no container named %s" $values.container) }}
  {{- end }}
  {{- if $values.adapters }}
    {{- if not $app.command }}
      {{- fail (printf "watchdog-sidecar: container %s has no `command` to start through the launcher. Give it the image's ENTRYPOINT and CMD, or set watchdog-sidecar.adapters to false" $app.name) }}
    {{- end }}
    {{- $_ := set $app "command" (prepend (without $app.command "/opt/watchdog/exec") "/opt/watchdog/exec") }}
  {{- end }}

  {{- range $patch.spec.initContainers }}
    {{- $_ := set . "image" (required "watchdog-sidecar.image is not set. Build contrib/k8s/Dockerfile" $values.image) }}
    {{- /* Only the workers' own user may signal them. */}}
    {{- $_ := merge .securityContext (pick ($app.securityContext | default dict) "runAsUser" "runAsGroup") }}
  {{- end }}
  {{- range $patch.spec.volumes }}
    {{- with .configMap }}
      {{- $_ := set . "name" $configMap }}
    {{- end }}
  {{- end }}
  {{- $_ := mergeOverwrite $sidecar (omit $values.sidecar "env" "volumeMounts") }}
  {{- include "watchdog-sidecar.join" (list $sidecar $values.sidecar "env" "volumeMounts") }}
  {{- $_ := merge $template (pick $patch "metadata") }}
  {{- $_ := set $pod "shareProcessNamespace" $patch.spec.shareProcessNamespace }}
  {{- include "watchdog-sidecar.join" (list $app (first $patch.spec.containers) "env" "volumeMounts") }}
  {{- include "watchdog-sidecar.join" (list $pod $patch.spec "initContainers" "volumes") }}

  {{- if $evicts }}
    {{- $more := ($library.Files.Get "k8s/evict/pod.yaml" | fromYaml).spec.template.spec }}
    {{- include "watchdog-sidecar.join" (list $sidecar (first $more.initContainers) "env" "volumeMounts") }}
    {{- $_ := set $sidecar "readinessProbe" (first $more.initContainers).readinessProbe }}
    {{- include "watchdog-sidecar.join" (list $pod $more "volumes") }}
    {{- $lifecycle := $app.lifecycle | default dict }}
    {{- $hook := (first $more.containers).lifecycle.preStop }}
    {{- with $lifecycle.preStop }}
      {{- if .httpGet }}
        {{- fail (printf "watchdog-sidecar: `evict` cannot join its preStop hook to the httpGet of container %s. Make that an exec" $app.name) }}
      {{- end }}
      {{- /* The app's own hook runs first, as the script's arguments. */}}
      {{- $own := dig "exec" "command" (list "sleep" (dig "sleep" "seconds" 0 . | toString)) . }}
      {{- $_ := set $hook.exec "command" (concat (list "sh" "-c" (print `"$@"; ` (last $hook.exec.command)) "sh") $own) }}
    {{- end }}
    {{- $_ := set $app "lifecycle" (set $lifecycle "preStop" $hook) }}
  {{- end }}
{{- end }}

{{- /* (list TARGET SOURCE KEY...) puts each of SOURCE's lists in front of TARGET's. */}}
{{- define "watchdog-sidecar.join" }}
  {{- $target := index . 0 }}
  {{- $source := index . 1 }}
  {{- range slice . 2 }}
    {{- $_ := set $target . (concat (get $source . | default list) (get $target . | default list)) }}
  {{- end }}
{{- end }}
