apiVersion: v1
kind: Pod
metadata: {name: quick-start}
spec:
  containers:
    - name: web
      image: nginx
