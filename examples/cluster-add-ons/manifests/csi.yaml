# A storage plugin: it formats the node's disks, and mounts them for other pods.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: csi-node, namespace: csi-system}
spec:
  selector:
    matchLabels: &labels {app: csi-node}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: driver
          image: registry.example/csi/driver:1
          securityContext: {privileged: true}
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: socket, mountPath: /csi}
            - {name: devices, mountPath: /dev}
        - name: registrar
          image: registry.example/csi/registrar:1
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/disks.example}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: devices, hostPath: {path: /dev}}
