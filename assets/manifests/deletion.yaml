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
  variables:
    - name: isAllowed
      expression: oldObject.metadata.?annotations[?'quorate.dev/allow-deletion'].orValue('') == 'true'
    - name: isClaimed
      expression: dyn(oldObject).?spec.?consumerRef.?kind.orValue('') == 'QuorateCluster'
    - name: isImported
      expression: oldObject.metadata.?labels[?'quorate.dev/imported'].hasValue()
    - name: wasInstalled
      expression: dyn(oldObject).?spec.?userData.?name.orValue('') == oldObject.metadata.name + '.quorate-user-data'
    # Metal3 goes by the status, so the annotation that asks it to detach a host is not enough.
    - name: losesPower
      expression: >-
        'baremetalhost.metal3.io' in oldObject.metadata.?finalizers.orValue([])
        && dyn(oldObject).?status.?provisioning.?state.orValue('') in ['provisioned', 'externally provisioned']
        && dyn(oldObject).?status.?operationalStatus.orValue('') != 'detached'
        && (dyn(oldObject).?status.?poweredOn.orValue(false) || dyn(oldObject).?spec.?online.orValue(false))
  validations:
    - expression: >-
        request.resource.resource != 'quorateclusters' || variables.isAllowed
        || !(dyn(oldObject).?status.?phase.orValue('') in ['founding', 'built'])
      messageExpression: >-
        'cluster ' + oldObject.metadata.name + ' has been founded, and would run on without Quorate. '
        + 'Take it down with `quorate destroy ' + oldObject.metadata.name + ' -n ' + request.namespace
        + '`, or annotate it with quorate.dev/allow-deletion=true'
    - expression: request.resource.resource != 'baremetalhosts' || variables.isAllowed || !variables.isClaimed
      messageExpression: >-
        'host ' + oldObject.metadata.name + ' is claimed. Release it first with `quorate replace '
        + string(dyn(oldObject).spec.consumerRef.name) + ' ' + oldObject.metadata.name + ' -n ' + request.namespace
        + '`, or annotate it with quorate.dev/allow-deletion=true'
    # Allowing a record to go is no consent to stopping the machine.
    - expression: >-
        request.resource.resource != 'baremetalhosts' || !variables.losesPower
        || !(variables.isClaimed || variables.isImported || variables.wasInstalled)
      messageExpression: >-
        'Metal3 would cut the power of host ' + oldObject.metadata.name + '. To keep it running, first run `kubectl annotate bmh '
        + oldObject.metadata.name + ' -n ' + request.namespace + ' baremetalhost.metal3.io/detached=true`, and wait until '
        + 'its operationalStatus is detached. Or shut it down with `quorate power off ' + oldObject.metadata.name
        + ' -n ' + request.namespace + '`'
        + (dyn(oldObject).?status.?provisioning.?state.orValue('') == 'provisioned'
        ? '. Unless it is detached, Metal3 also deprovisions it, and its data is lost' : '')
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
