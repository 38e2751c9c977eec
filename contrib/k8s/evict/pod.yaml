# A patch, to follow sidecar.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example  # CHANGE: your Deployment
spec:
  template:
    spec:
      containers:
        - name: app  # CHANGE: the container with the workers
          lifecycle:
            # Holds back the kubelet's TERM: first while traffic is taken away, then while the watchdog stops a worker
            # that needs another signal. If you have a preStop hook, join the two.
            preStop:
              exec:
                command: [sh, -c, 'sleep 5; while [ -e "$WATCHDOG_COUNTER_DIR/draining" ]; do sleep 1; done']
      initContainers:
        - name: watchdog
          # A budget counts every Ready pod, so a new one must not be that before its workers are. Once it has passed,
          # this probe never takes the pod out of service again.
          readinessProbe:
            httpGet:
              path: /-/ready
              port: watchdog
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 1000000
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          volumeMounts:
            - name: watchdog-token
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      volumes:
        # What automountServiceAccountToken would give to every container.
        - name: watchdog-token
          projected:
            sources:
              - serviceAccountToken:
                  path: token
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
