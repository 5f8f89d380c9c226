apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector:
    matchLabels: &labels {app: web}
  template:
    metadata:
      labels: *labels
    spec:
      securityContext:
        runAsUser: 1000
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: migrate
          image: registry.example/shop/migrate:4
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {memory: 256Mi}
      containers:
        - name: web
          image: registry.example/shop/web:4
          securityContext: *confined
          resources:
            limits: {cpu: 500m, memory: 1G}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
