# A mistake with kubectl must not delete a running cluster's record, its hosts or its keys.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-deletions
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [quorate.dev], apiVersions: ["*"], operations: [DELETE], resources: [quorateclusters]}
      - {apiGroups: [metal3.io], apiVersions: ["*"], operations: [DELETE], resources: [baremetalhosts]}
  matchConditions:
    - name: not-allowed
      expression: oldObject.metadata.?annotations[?'quorate.dev/allow-deletion'].orValue('') != 'true'
  validations:
    - expression: >-
        request.resource.resource != 'quorateclusters'
        || !(dyn(oldObject).?status.?phase.orValue('') in ['founding', 'built'])
      messageExpression: >-
        'cluster ' + oldObject.metadata.name + ' has been founded, and would run on without Quorate. '
        + 'Take it down with `quorate destroy ' + oldObject.metadata.name + ' -n ' + request.namespace
        + '`, or annotate it with quorate.dev/allow-deletion=true'
    - expression: >-
        request.resource.resource != 'baremetalhosts'
        || dyn(oldObject).?spec.?consumerRef.?kind.orValue('') != 'QuorateCluster'
      messageExpression: >-
        'host ' + oldObject.metadata.name + ' is claimed. Release it first with `quorate replace '
        + string(dyn(oldObject).spec.consumerRef.name) + ' ' + oldObject.metadata.name + ' -n ' + request.namespace
        + '`, or annotate it with quorate.dev/allow-deletion=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-deletions
spec:
  policyName: quorate-deletions
  validationActions: [Deny]
---
# It is asked once for each QuorateCluster in the namespace. Should it fail, as when that type has been removed, it
# must not keep anyone from deleting a namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-keys
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: quorate.dev/v1alpha1, kind: QuorateCluster}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [secrets, namespaces]}
  variables:
    - name: isKept
      expression: >-
        dyn(params).?status.?phase.orValue('') in ['founding', 'built']
        && params.metadata.?annotations[?'quorate.dev/allow-deletion'].orValue('') != 'true'
    - name: isNeeded
      expression: >-
        request.resource.resource == 'namespaces'
        || ['keys', 'founding', 'identity', 'members'].exists(part, oldObject.metadata.name == params.metadata.name + '.' + part)
  validations:
    - expression: "!(variables.isKept && variables.isNeeded)"
      messageExpression: >-
        'this would delete keys or records that cluster ' + params.metadata.name + ' cannot be managed without. '
        + 'Take it down first with `quorate destroy ' + params.metadata.name + ' -n ' + params.metadata.namespace
        + '`, or annotate that cluster with quorate.dev/allow-deletion=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-keys
spec:
  policyName: quorate-keys
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
