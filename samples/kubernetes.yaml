# Replicas behind a Service. Build the image from the Dockerfile, and create the key first:
#   kubectl create secret generic stencil --from-literal=api-key=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stencil
spec:
  replicas: 2
  selector:
    matchLabels: {app: stencil}
  template:
    metadata:
      labels: {app: stencil}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: stencil
          image: stencil
          command: [stencil, serve, --model, HuggingFaceTB/SmolLM2-360M-Instruct]
          args: [--gateway-host, 0.0.0.0, --metrics-address=0.0.0.0]
          env:
            - name: STENCIL_API_KEY
              valueFrom:
                secretKeyRef: {name: stencil, key: api-key}
          ports:
            - {name: gateway, containerPort: 9000}
            - {name: metrics, containerPort: 8002}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          startupProbe:
            httpGet: {path: /health, port: gateway}
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: gateway}
            periodSeconds: 2
            timeoutSeconds: 10
          # Slow to fail, so that the engine has time to restart by itself.
          livenessProbe:
            httpGet: {path: /health, port: gateway}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 20
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: stencil
spec:
  selector: {app: stencil}
  ports:
    - {name: gateway, port: 80, targetPort: gateway}
