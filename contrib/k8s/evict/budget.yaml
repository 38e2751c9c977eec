# This is what makes pods take turns. Leave it out if yours have a budget: a pod with two cannot be evicted.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: watchdog-sidecar
spec:
  maxUnavailable: 1
  # Or a pod that is not ready could not be evicted while another is down, not even by a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: example  # CHANGE: your Deployment's selector
