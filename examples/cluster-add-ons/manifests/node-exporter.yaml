# A node exporter: it reads the whole node, and writes nothing.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-exporter, namespace: monitoring}
spec:
  selector:
    matchLabels: &labels {app: node-exporter}
  template:
    metadata:
      labels: *labels
    spec:
      hostNetwork: true
      hostPID: true
      securityContext: {runAsUser: 65534, runAsGroup: 65534, runAsNonRoot: true}
      containers:
        - name: node-exporter
          image: registry.example/monitoring/node-exporter:1
          securityContext: {readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: root, mountPath: /host/root, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: root, hostPath: {path: /}}
