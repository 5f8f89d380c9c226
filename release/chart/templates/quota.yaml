{{- $isGke := eq .Values.distribution "gke" }}
{{- $isCritical := has .Values.priorityClassName (list "system-node-critical" "system-cluster-critical") }}
{{- if and $isGke $isCritical (ne (include "ociwrap.namespace" .) "kube-system") }}
# GKE admits a pod of this class only where a quota names the class. With no `hard`, it limits no pod.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
