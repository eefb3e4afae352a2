# A role that may patch the status of any node, and a policy (Kubernetes 1.30) that narrows it to two
# conditions of the pod's own node. Nothing here binds the role: grant-node-condition does that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubelet-guard-node-condition
rules:
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubelet-guard-node-condition
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    - name: is-the-guard
      expression: request.userInfo.username == 'system:serviceaccount:kubelet-guard:kubelet-guard'
  # As maps, so that the comparisons cover the fields of later releases too.
  variables:
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: own
      expression: "['KubeletRestartUnsafe', 'NodeRebootUnsafe']"
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: kubelet-guard may change only the node that its token names
      reason: Forbidden
    # The status subresource ignores a change of the spec, but not one of labels or annotations.
    - expression: >-
        [variables.new.metadata, variables.old.metadata].all(metadata, metadata.all(key,
          key == 'managedFields' || variables.new.metadata[?key] == variables.old.metadata[?key]))
      message: kubelet-guard may not change a node's metadata
      reason: Forbidden
    - expression: >-
        [variables.new.status, variables.old.status].all(status, status.all(key,
          key == 'conditions' || variables.new.status[?key] == variables.old.status[?key])) &&
        variables.new.status.?conditions.orValue([]).filter(condition, !(condition.type in variables.own)) ==
        variables.old.status.?conditions.orValue([]).filter(condition, !(condition.type in variables.own))
      message: kubelet-guard may change only the conditions KubeletRestartUnsafe and NodeRebootUnsafe
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubelet-guard-node-condition
spec:
  policyName: kubelet-guard-node-condition
  validationActions: [Deny]
