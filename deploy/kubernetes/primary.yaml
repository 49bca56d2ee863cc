# Relays that take messages over HTTP, at http://relay-primary:7070, and forward them to secondaries. A pod may have the
# only copy of a message, so each has a persistent volume. docs/guides/kubernetes.md says how to make the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: relay-primary
data:
  relay.yaml: |
    role: primary
    # Every replica has the same name, so dedupe recognises a producer's retry that reaches another replica.
    name: shop
    data_dir: /data
    log: {format: json}
    listen: 0.0.0.0:7070
    admin: {listen: "0.0.0.0:7071"}
    storage: {max_bytes: 8GiB}
    destinations:
      - name: head-office
        to: ${SECONDARY_URL}
---
apiVersion: v1
kind: Service
metadata:
  name: relay-primary
spec:
  selector: {app.kubernetes.io/name: relay-primary}
  ports:
    - {name: messages, port: 7070, targetPort: messages}
---
# This gives each pod an address of its own, such as relay-primary-0.relay-primary-pods.
apiVersion: v1
kind: Service
metadata:
  name: relay-primary-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: relay-primary}
  ports:
    - {name: messages, port: 7070, targetPort: messages}
    - {name: admin, port: 7071, targetPort: admin}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: relay-primary
spec:
  replicas: 2
  serviceName: relay-primary-pods
  # A full pod is not ready. That must not keep the other pods from starting.
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {app.kubernetes.io/name: relay-primary}
  template:
    metadata:
      labels: {app.kubernetes.io/name: relay-primary}
    spec:
      # This covers the drain's timeout, and 5 s for the stop.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # Otherwise each Service whose name begins with "relay" adds RELAY_* variables, which look like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: relay
          image: registry.example.com/relay:0.3.0
          args: [primary, --config, /etc/relay/relay.yaml]
          env:
            - name: SECONDARY_URL
              valueFrom: {secretKeyRef: {name: relay-primary, key: secondary-url}}
            - name: RELAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: relay-primary, key: producer-token}}
            - name: RELAY_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: relay-primary, key: admin-token}}
          ports:
            - {name: messages, containerPort: 7070}
            - {name: admin, containerPort: 7071}
          startupProbe:
            httpGet: {path: /live, port: messages}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # /health fails while the pod cannot accept messages, as when its storage is full. /live does not, because a
          # restart would not help.
          readinessProbe:
            httpGet: {path: /health, port: messages}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /live, port: messages}
            timeoutSeconds: 5
            failureThreshold: 6
          # If the drain fails, the pod stops all the same, and its messages stay on its volume.
          lifecycle:
            preStop:
              exec:
                command: [relay, drain, --stop-accepting, --delivered, --timeout, 50s, --admin, "127.0.0.1:7071"]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/relay, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: relay-primary}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: relay-primary
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: relay-primary}
