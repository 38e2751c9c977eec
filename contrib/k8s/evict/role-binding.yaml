apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: watchdog-sidecar
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watchdog-sidecar
subjects:
  - kind: ServiceAccount
    name: default  # CHANGE: your pods' serviceAccountName, if they have one
