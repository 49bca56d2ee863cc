# Relays that deliver a Postgres outbox to a webhook. They need no persistent volume, because a row stays in the
# table until its message is settled. docs/guides/kubernetes.md says how to make the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: relay-outbox
data:
  relay.yaml: |
    role: primary
    # Every replica has the same name, so a message keeps its Idempotency-Key whichever replica sends it.
    name: orders
    data_dir: /data
    log: {format: json}
    # "listen" stays on loopback. A message that was posted to this pod would be lost with the pod.
    admin: {listen: "0.0.0.0:7071"}
    storage: {max_bytes: 1GiB}
    sources:
      - name: orders
        postgres: ${OUTBOX_URL}
    destinations:
      - name: partner
        sink: ${WEBHOOK_URL}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay-outbox
spec:
  # One replica holds the table's lock and reads. The others are on standby.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: relay-outbox}
  template:
    metadata:
      labels: {app.kubernetes.io/name: relay-outbox}
    spec:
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
            - name: OUTBOX_URL
              valueFrom: {secretKeyRef: {name: relay-outbox, key: outbox-url}}
            - name: WEBHOOK_URL
              valueFrom: {secretKeyRef: {name: relay-outbox, key: webhook-url}}
            - name: RELAY_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: relay-outbox, key: admin-token}}
          ports:
            - {name: admin, containerPort: 7071}
          # "relay status" passes on standby. It must: a new pod gets the lock only after an old pod has stopped, and
          # a rolling deploy stops an old pod only after a new pod is ready.
          startupProbe:
            exec: {command: [relay, status, --admin, "127.0.0.1:7071"]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            exec: {command: [relay, status, --admin, "127.0.0.1:7071"]}
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [relay, status, --admin, "127.0.0.1:7071"]}
            timeoutSeconds: 5
            failureThreshold: 6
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
          configMap: {name: relay-outbox}
        # Kubernetes evicts a pod that passes this limit, so keep it well above storage.max_bytes.
        - name: data
          emptyDir: {sizeLimit: 2Gi}
