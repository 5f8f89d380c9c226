apiVersion: v1
kind: Pod
metadata: {name: profiler}
spec:
  hostPID: true
  containers:
    - name: profiler
      image: registry.example/tools/profiler:2
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        seccompProfile: {type: RuntimeDefault}
        capabilities: {drop: [ALL], add: [SYS_PTRACE, PERFMON]}
      resources:
        limits: {memory: 512Mi}
