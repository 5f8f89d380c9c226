# The pod of `kubectl debug node/worker-1 -n node-debug --profile=sysadmin --image=busybox`.
apiVersion: v1
kind: Pod
metadata: {name: node-debugger-worker-1-5wq8d, namespace: node-debug}
spec:
  nodeName: worker-1
  hostIPC: true
  hostNetwork: true
  hostPID: true
  containers:
    - name: debugger
      image: busybox
      securityContext: {privileged: true}
      volumeMounts:
        - {name: host-root, mountPath: /host}
  volumes:
    - {name: host-root, hostPath: {path: /}}
