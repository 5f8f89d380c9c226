apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
data:
  # A rollback brings an earlier number back, by which the agent knows it for one.
  helm-release: {{ .Release.Revision | quote }}
  {{- range $name, $text := include "ociwrap.files" . | fromJson }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
