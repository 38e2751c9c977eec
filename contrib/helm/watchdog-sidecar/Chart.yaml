apiVersion: v2
name: watchdog-sidecar
description: Adds the watchdog to a chart's Deployment
type: library
version: 0.3.0
kubeVersion: ">=1.29.0-0"
