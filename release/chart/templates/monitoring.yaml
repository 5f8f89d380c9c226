{{- $name := include "ociwrap.name" . }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  podMetricsEndpoints:
    - interval: {{ .Values.podMonitor.interval }}
      # So that a decision's namespace is its pod's, and not the agent's.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        # The pod declares no port, so its address gets one here: for IPv4, and then for IPv6.
        {{- range $form := list "$1" "[$1]" }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: {{ eq $form "$1" | ternary "([^:]+)" "(.*:.*)" | quote }}
          targetLabel: __address__
          replacement: {{ printf "%s:%s" $form (include "ociwrap.port" $) | quote }}
        {{- end }}
{{- if include "ociwrap.hasAdmission" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}.admission
  namespace: {{ include "ociwrap.namespace" . | quote }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ include "ociwrap.admission" . }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ .Values.podMonitor.interval }}}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
  labels: {{ toJson .Values.prometheusRule.labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}.dashboard
  namespace: {{ include "ociwrap.namespace" . | quote }}
  labels: {{ toJson .Values.dashboard.labels }}
data:
  ociwrap.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
