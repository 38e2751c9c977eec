# The image that you built from contrib/k8s/Dockerfile. Required.
image: ""
# The watchdog's config, as text (`config: |`). Required. With `evict: true` in it, what that needs is added too.
config: ""
# The container with the workers. The default is the first.
container: ""
# Start that container's `command` through the launcher, which loads the adapters.
adapters: true
# Merged into the sidecar's container, such as {resources: {limits: {memory: 128Mi}}}.
sidecar: {}
# With `evict`, a PodDisruptionBudget. Turn it off if your chart has one: a pod with two cannot be evicted.
budget:
  enabled: true
  maxUnavailable: 1
# These two need the Prometheus Operator. One PrometheusRule for each Prometheus is enough.
podMonitor: false
prometheusRule: false
