{{- $name := include "ociwrap.name" . }}
{{- $handler := .Values.handler -}}
{{- if .Values.runtimeClass }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ quote $handler }}
handler: {{ quote $handler }}
scheduling:
  nodeSelector:
    ociwrap/{{ $handler }}: ready
{{- end }}
{{- $tests := list }}
{{- with .Values.requireIn.namespaces }}
{{- $tests = append $tests (printf "request.namespace.matches('^(%s)$')" (join "|" . | replace "?" "." | replace "*" ".*")) }}
{{- end }}
{{- with .Values.requireIn.labels }}
{{- $each := list }}
{{- range $key, $value := . }}
{{- $each = append $each (printf "namespaceObject.metadata.?labels[?%q] == optional.of(%q)" $key $value) }}
{{- end }}
{{- $tests = append $tests (join " && " $each) }}
{{- end }}
{{- if $tests }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: isRequired
      expression: {{ join " || " $tests | quote }}
  validations:
    - expression: "!variables.isRequired || (has(object.spec.runtimeClassName) && object.spec.runtimeClassName == '{{ $handler }}')"
      message: "pods in this namespace must set runtimeClassName: {{ $handler }}"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" (include "ociwrap.namespace" .) | uniq | toJson }}
{{- end }}
