# A tenant's pod, once a mesh's webhook has added its containers.
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: team-a}
spec:
  initContainers:
    - name: mesh-init
      image: registry.example/mesh/proxy:1
      securityContext:
        runAsUser: 0
        capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
    - name: mesh-proxy
      image: registry.example/mesh/proxy:1
      restartPolicy: Always
      securityContext:
        runAsUser: 1337
        capabilities: {drop: [ALL]}
  containers:
    - name: web
      image: registry.example/team-a/web:1
