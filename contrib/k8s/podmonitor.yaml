apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: watchdog-sidecar
spec:
  selector:
    matchLabels:
      watchdog-sidecar: "true"
  podMetricsEndpoints:
    - port: watchdog
