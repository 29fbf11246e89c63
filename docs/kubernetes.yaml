# A coordinator, and a job of four ranks. The token is in the Secret `farwin`: see launchers.md.
apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app: farwin-coordinator}
  ports: [{port: 7471}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
spec:
  # All the ranks of a job must reach the same one.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: farwin-coordinator}
  template:
    metadata:
      labels: {app: farwin-coordinator}
    spec:
      containers:
        - name: coordinator
          image: farwin:tcp
          command: [farwin, serve, --listen, "0.0.0.0:7471"]
          env:
            - name: FARWIN_TOKEN
              valueFrom:
                secretKeyRef: {name: farwin, key: token}
          readinessProbe:
            grpc: {port: 7471}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: heat
spec:
  completionMode: Indexed
  # These two and FARWIN_SIZE must agree.
  completions: 4
  parallelism: 4
  # A rank cannot join a job that has started, so a failed pod is not replaced.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: rank
          image: farwin:tcp
          command: [heat]
          env:
            - {name: FARWIN_SIZE, value: "4"}
            - {name: FARWIN_COORDINATOR, value: "coordinator:7471"}
            # It covers scheduling and pulling the image.
            - {name: FARWIN_JOIN_TIMEOUT, value: 10min}
            - name: FARWIN_TOKEN
              valueFrom:
                secretKeyRef: {name: farwin, key: token}
