# An ordinary gunicorn Deployment, started through the launcher. sidecar.yaml adds that, and the watchdog.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: example
  template:
    metadata:
      labels:
        app.kubernetes.io/name: example
    spec:
      automountServiceAccountToken: false
      securityContext:
        # Set for the pod, so that the sidecar has them too.
        runAsUser: 10001
        runAsGroup: 10001
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: app
          image: watchdog-example
          command:
            - /opt/watchdog/exec
            - gunicorn
            - --bind=0.0.0.0:8000
            - --workers=3
            - example:app
          env:
            - name: HOME  # gunicorn keeps its control socket there
              value: /tmp
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            httpGet:
              port: http
          resources:
            requests:
              cpu: 100m
              memory: 1Gi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
