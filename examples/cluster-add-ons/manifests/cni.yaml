# A network plugin: it installs itself on the node, and then programs routes and eBPF.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni-node, namespace: cni-system}
spec:
  selector:
    matchLabels: &labels {app: cni-node}
  template:
    metadata:
      labels: *labels
    spec:
      hostNetwork: true
      initContainers:
        - name: install
          image: registry.example/cni/install:1
          volumeMounts:
            - {name: programs, mountPath: /host/opt/cni/bin}
            - {name: config, mountPath: /host/etc/cni/net.d}
        - name: mount-bpffs
          image: registry.example/cni/node:1
          securityContext: {privileged: true}
          volumeMounts:
            - {name: bpf, mountPath: /sys/fs/bpf, mountPropagation: Bidirectional}
      containers:
        - name: agent
          image: registry.example/cni/node:1
          securityContext:
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities: {add: [NET_ADMIN, IPC_LOCK, SYS_MODULE, SYS_ADMIN, SYS_RESOURCE]}
          volumeMounts:
            - {name: bpf, mountPath: /sys/fs/bpf, mountPropagation: HostToContainer}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: lock, mountPath: /run/xtables.lock}
            - {name: sysctls, mountPath: /host/proc/sys/net}
      volumes:
        - {name: programs, hostPath: {path: /opt/cni/bin}}
        - {name: config, hostPath: {path: /etc/cni/net.d}}
        - {name: bpf, hostPath: {path: /sys/fs/bpf}}
        - {name: modules, hostPath: {path: /lib/modules}}
        - {name: lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        - {name: sysctls, hostPath: {path: /proc/sys/net}}
