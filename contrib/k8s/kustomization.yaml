apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - configmap.yaml
  - deployment.yaml
  # - podmonitor.yaml  # needs the Prometheus Operator
  # - prometheusrule.yaml  # so does this
patches:
  - path: sidecar.yaml
# components: [evict]  # for `evict: true`
# Nobody publishes these images: build them, and push them to a registry of your own.
images:
  - name: watchdog-sidecar
    newName: registry.example.com/watchdog-sidecar
  - name: watchdog-example
    newName: registry.example.com/watchdog-example
