# For an API that runs no controllers, where a deleted namespace would be terminating for ever.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-namespaces
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces]}
  validations:
    - expression: "false"
      message: this API runs no controllers, so it cannot delete a namespace. Delete the objects in it instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-namespaces
spec:
  policyName: quorate-namespaces
  validationActions: [Deny]
