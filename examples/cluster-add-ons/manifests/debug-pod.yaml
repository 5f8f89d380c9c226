# A pod after `kubectl debug web --profile=general --image=busybox --target=web`.
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: team-a}
spec:
  containers:
    - name: web
      image: registry.example/team-a/web:1
  ephemeralContainers:
    - name: debugger-7x2kq
      image: busybox
      targetContainerName: web
      securityContext:
        capabilities: {add: [SYS_PTRACE]}
