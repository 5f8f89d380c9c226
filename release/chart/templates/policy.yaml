apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ociwrap.metadata" . | nindent 2 }}
data:
  # A number that only `helm rollback` brings back, and a digest that an edit by hand no longer fits.
  {{- /* Helm's revision would not do, since it starts again. A rendered chart must stay the same. */}}
  helm-release: {{ if include "ociwrap.seesCluster" . }}{{ now | unixEpoch }}{{ else }}1{{ end }} {{ include "ociwrap.revision" . }}
  {{- range $name, $text := include "ociwrap.files" . | fromJson }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
