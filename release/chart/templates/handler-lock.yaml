# Another handler would leave this one on the nodes, with no agent. This object cannot be changed,
# and no agent starts unless it names the agent's handler.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ociwrap.handlerLock" . }}
  namespace: {{ include "ociwrap.namespace" . | quote }}
immutable: true
data:
  {{ quote .Values.handler }}: {{ quote .Values.handler }}
