apiVersion: v2
name: example
description: The app of contrib/k8s, with the watchdog added by the library chart
version: 0.3.0
dependencies:
  - name: watchdog-sidecar
    version: 0.3.0
    repository: file://../watchdog-sidecar
