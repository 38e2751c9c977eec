apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: watchdog-sidecar
spec:
  policyName: watchdog-sidecar
  validationActions: [Deny]
