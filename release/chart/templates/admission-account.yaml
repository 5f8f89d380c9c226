{{- if include "ociwrap.hasAdmission" . }}
{{- $name := printf "%s.admission" (include "ociwrap.name" .) }}
{{- $namespace := include "ociwrap.namespace" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
---
# For the policies of all releases, whose names it cannot know.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
---
# Whoever may change a webhook's rules can have every Secret sent to them, or stop the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [validatingwebhookconfigurations]}
  matchConditions:
    - name: is-the-webhook
      expression: request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:{{ $name }}'
  variables:
    - {name: now, expression: "object.webhooks[0]"}
    - {name: before, expression: "oldObject.webhooks[0]"}
  validations:
    - expression: >-
        size(object.webhooks) == 1
        {{- range list "name" "rules" "failurePolicy" "timeoutSeconds" "sideEffects" "matchPolicy" "namespaceSelector" "objectSelector" "clientConfig.?service" "clientConfig.?url" }}
        && variables.now.?{{ . }} == variables.before.?{{ . }}
        {{- end }}
      message: ociwrap's webhook may change only its certificates and its match conditions
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
