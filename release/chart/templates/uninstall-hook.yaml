{{- /* Deleting the DaemonSet would leave each node with its handler, and with labels that nobody keeps true. */}}
{{- $name := include "ociwrap.name" . }}
{{- define "ociwrap.hook" -}}
namespace: {{ include "ociwrap.namespace" . | quote }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- /* A rendered chart has no hook, since kubectl would run it at once. It has the value `uninstall`. */}}
{{- if include "ociwrap.seesCluster" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}.uninstall
  {{- include "ociwrap.hook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}.uninstall
  {{- include "ociwrap.hook" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name }}], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}.uninstall
  {{- include "ociwrap.hook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}.uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}.uninstall, namespace: {{ include "ociwrap.namespace" . | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  # Its pod is thus named like an agent's, which no policy stops.
  name: {{ $name }}
  {{- include "ociwrap.hook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  template:
    spec:
      serviceAccountName: {{ $name }}.uninstall
      restartPolicy: Never
      {{- include "ociwrap.pod" . | nindent 6 }}
      containers:
        - {{ include "ociwrap.container" . | nindent 10 | trim }}
          command: [/opt/archive/bin/ociwrap, agent, --handler={{ .Values.handler }}, --retire]
          env: {{ toJson .Values.extraEnv }}
{{- end }}
