# What `evict: true` needs. Change the marked lines in these files. Applying them takes a cluster administrator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
  - policy-binding.yaml
  - role.yaml
  - role-binding.yaml
  - budget.yaml
patches:
  - path: pod.yaml
