apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
data:
  # `helm rollback` brings an earlier number back, and an edit by hand no longer fits the digest.
  helm-release: {{ .Release.Revision }} {{ include "ociwrap.revision" . }}
  {{- range $name, $text := include "ociwrap.files" . | fromJson }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
