# Adds the watchdog to a Deployment. Change the three marked lines, then list this file under `patches:` in a
# kustomization, or run:  kubectl patch deployment NAME --patch-file sidecar.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example  # CHANGE: your Deployment
spec:
  template:
    metadata:
      labels:
        watchdog-sidecar: "true"  # for podmonitor.yaml
    spec:
      shareProcessNamespace: true
      containers:
        - name: app  # CHANGE: the container with the workers
          env:
            - name: WATCHDOG_COUNTER_DIR
              value: /run/watchdog
          volumeMounts:
            - name: watchdog-counters
              mountPath: /run/watchdog
      initContainers:
        - name: watchdog
          image: watchdog-sidecar  # CHANGE: the image that you pushed
          restartPolicy: Always
          env:
            - name: WATCHDOG_COUNTER_DIR
              value: /run/watchdog
          ports:
            - name: watchdog
              containerPort: 10393
          # No readiness probe: a sidecar's would take the whole pod out of service.
          livenessProbe:
            httpGet:
              path: /-/healthy
              port: watchdog
            periodSeconds: 20
            timeoutSeconds: 5
          # No CPU limit: throttling would delay the reaction to a fast leak.
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
            limits:
              memory: 96Mi
          # It takes the pod's runAsUser and runAsGroup, which must be those of the workers.
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: watchdog-config
              mountPath: /etc/watchdog-sidecar
              readOnly: true
            - name: watchdog-counters
              mountPath: /run/watchdog
      volumes:
        - name: watchdog-config
          configMap:
            name: watchdog-sidecar
        - name: watchdog-counters
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
