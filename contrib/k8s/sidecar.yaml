# Adds the watchdog to a Deployment. Change the marked lines, then list this file under `patches:` in a
# kustomization, or run:  kubectl patch deployment NAME --patch-file sidecar.yaml
# For the adapters, put /opt/watchdog/exec in front of the app's command.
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
            - name: watchdog-adapters
              mountPath: /opt/watchdog
              readOnly: true  # or the launcher does not trust it
      initContainers:
        - name: watchdog
          image: watchdog-sidecar  # CHANGE: the image that you pushed
          restartPolicy: Always
          # A pod is not ready while its sidecar is down, so no mistake in the config may end it or fail its probe.
          args: [--config=/etc/watchdog-sidecar/watchdog.yaml, --keep-running, --probe-port=10393]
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
            - name: watchdog-pod-limit
              mountPath: /run/watchdog-pod-limit
              readOnly: true
            - name: watchdog-counters
              mountPath: /run/watchdog
        - name: watchdog-adapters
          image: watchdog-sidecar  # CHANGE: the same image
          args: [adapters, /opt/watchdog]
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
            limits:
              memory: 96Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: watchdog-adapters
              mountPath: /opt/watchdog
      volumes:
        - name: watchdog-config
          configMap:
            name: watchdog-sidecar
            optional: true  # or a missing one would keep the pod from starting
        - name: watchdog-adapters
          emptyDir: {}
        # It stays empty. Its size is the pod's memory limit, which shows nowhere else, so give it no sizeLimit.
        - name: watchdog-pod-limit
          emptyDir:
            medium: Memory
        - name: watchdog-counters
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
