# A log shipper: it reads the node's logs, and remembers how far it has come.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: log-shipper, namespace: logging}
spec:
  selector:
    matchLabels: &labels {app: log-shipper}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: shipper
          image: registry.example/logging/shipper:1
          volumeMounts:
            - {name: logs, mountPath: /var/log, readOnly: true}
            - {name: journal, mountPath: /run/log/journal, readOnly: true}
            - {name: machine, mountPath: /etc/machine-id, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - {name: logs, hostPath: {path: /var/log}}
        - {name: journal, hostPath: {path: /run/log/journal}}
        - {name: machine, hostPath: {path: /etc/machine-id, type: File}}
        - {name: state, hostPath: {path: /var/lib/log-shipper, type: DirectoryOrCreate}}
