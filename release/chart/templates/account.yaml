{{- $name := include "ociwrap.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ include "ociwrap.namespace" . | quote }}}
---
# For taking turns at restarting engines. fleet/turns.py has the same names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name }}], verbs: [get]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
    resourceNames:
      - ociwrap-restart-control-plane
      {{- range until 100 }}
      - ociwrap-restart-workers-{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ include "ociwrap.namespace" . | quote }}}
---
# RBAC cannot say "its own Node", but a pod's token names the node that it runs on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.own-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ include "ociwrap.namespace" . }}:{{ $name }}'
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent of ociwrap's may change only its own Node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.own-node
spec:
  policyName: {{ $name }}.own-node
  validationActions: [Deny]
