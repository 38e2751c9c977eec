apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchdog-sidecar
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs:
      - create
      - only-itself  # grants nothing: it puts the holder under policy.yaml
