# People answer a plan only in their own name, and nobody changes what was proposed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-plans
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [quorate.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [quorateplans]}
  variables:
    - {name: user, expression: request.userInfo.username}
    - {name: isNew, expression: "request.operation == 'CREATE'"}
    - {name: approvals, expression: "has(object.spec.approvals) ? object.spec.approvals : []"}
    - {name: earlier, expression: "!variables.isNew && has(oldObject.spec.approvals) ? oldObject.spec.approvals : []"}
    - {name: added, expression: "variables.approvals.filter(a, !variables.earlier.exists(e, e.user == a.user))"}
    - name: marked
      expression: >-
        variables.approvals.filter(a, has(a.emergency)
        && !variables.earlier.exists(e, e.user == a.user && has(e.emergency)))
  validations:
    - message: a plan is proposed in your own name, with no answers yet
      expression: >-
        !variables.isNew || (object.spec.proposer == variables.user && size(variables.approvals) == 0
        && !has(object.spec.rejection) && !has(object.spec.halt))
    - message: a plan's label quorate.dev/cluster must name its cluster
      expression: object.metadata.?labels[?'quorate.dev/cluster'].orValue('') == object.spec.cluster
    - message: what a plan proposes cannot be changed; propose a new one
      expression: >-
        variables.isNew || (object.spec.cluster == oldObject.spec.cluster && object.spec.intent == oldObject.spec.intent
        && object.spec.digest == oldObject.spec.digest && object.spec.approvalsNeeded == oldObject.spec.approvalsNeeded
        && object.spec.proposer == oldObject.spec.proposer && object.spec.proposedAt == oldObject.spec.proposedAt
        && object.spec.expiresAt == oldObject.spec.expiresAt && object.spec.?warnings == oldObject.spec.?warnings
        && object.spec.?urgent == oldObject.spec.?urgent
        && dyn(object.spec).?content == dyn(oldObject.spec).?content
        && object.spec.?contentChunks == oldObject.spec.?contentChunks)
    - message: you can approve only in your own name, and only this plan's digest
      expression: variables.added.all(a, a.user == variables.user && a.digest == object.spec.digest)
    - message: nobody can approve a plan twice
      expression: variables.approvals.all(a, variables.approvals.exists_one(b, b.user == a.user))
    - message: an approval cannot be changed or taken away; reject the plan instead
      expression: >-
        variables.earlier.all(e, variables.approvals.exists(a,
        a.user == e.user && a.digest == e.digest && timestamp(a.at) == timestamp(e.at)))
    - message: an emergency approval is final, and so is its reason
      expression: >-
        variables.earlier.all(e, !has(e.emergency)
        || variables.approvals.exists(a, a.user == e.user && has(a.emergency) && a.emergency == e.emergency))
    - message: you can make only your own approval an emergency one
      expression: variables.marked.all(a, a.user == variables.user)
    - message: an emergency approval takes the role quorate-emergency
      expression: >-
        size(variables.marked) == 0 || authorizer.group('quorate.dev').resource('quorateplans')
        .namespace(request.namespace).name(request.name).check('approve-emergency').allowed()
    - message: an emergency approval is only for an urgent replacement or repair
      expression: >-
        size(variables.marked) == 0
        || (object.spec.?urgent.orValue(false) && object.spec.intent in ['replace', 'repair'])
    - message: an emergency approval needs a reason
      expression: variables.marked.all(a, a.emergency.trim() != '')
    - message: an engine cannot approve
      expression: >-
        size(variables.added) == 0
        || !(variables.user.startsWith('system:serviceaccount:') && variables.user.endsWith(':quorate-engine'))
    - message: you can reject only in your own name, and a rejection is final
      expression: >-
        variables.isNew || object.spec.?rejection == oldObject.spec.?rejection
        || (!has(oldObject.spec.rejection) && object.spec.rejection.user == variables.user)
    - message: you can pause, resume or cancel only in your own name, and a cancel is final
      expression: >-
        variables.isNew || object.spec.?halt == oldObject.spec.?halt
        || (has(object.spec.halt) && object.spec.halt.user == variables.user
        && oldObject.spec.?halt.?action.orValue('') != 'cancel')
    - message: a plan has no owner, since it would be deleted with that
      expression: "!has(object.metadata.ownerReferences)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-plans
spec:
  policyName: quorate-plans
  validationActions: [Deny]
