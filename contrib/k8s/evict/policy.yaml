# RBAC cannot say "its own pod". This can, for those whose Role has the verb `only-itself`. Others are not affected.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: watchdog-sidecar
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
  matchConditions:
    - name: has-the-watchdogs-role
      expression: authorizer.requestResource.check('only-itself').allowed()
    - name: is-no-administrator  # who has every verb, and so that one too
      expression: "!authorizer.requestResource.check('*').allowed()"
  validations:
    - expression: request.name in request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([])
      message: a pod may evict only itself
      reason: Forbidden
