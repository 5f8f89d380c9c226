{{- with .Values.agentHandler }}
{{- if eq . $.Values.handler }}
{{- fail "agentHandler is ociwrap's own handler; name another of the engine's, or leave it empty" }}
{{- end }}
{{- $class := include "ociwrap.agentClass" $ -}}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ $class }}
handler: {{ quote . }}
---
# That class goes round ociwrap, so no other namespace may use it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $class }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: object.spec.?runtimeClassName.orValue('') != '{{ $class }}' || request.namespace == '{{ include "ociwrap.namespace" $ }}'
      message: the RuntimeClass {{ $class }} is only for ociwrap's agent
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $class }}
spec:
  policyName: {{ $class }}
  validationActions: [Deny]
{{- end }}
