# Secondaries behind one Service, which deliver to a webhook and drop each other's repeats through the Redis of
# redis.yaml. They need no persistent volume, because a sender keeps each message until it is delivered.
# docs/guides/kubernetes.md says how to make the Secrets.
apiVersion: v1
kind: ConfigMap
metadata:
  name: relay-secondary
data:
  relay.yaml: |
    role: secondary
    name: head-office
    data_dir: /data
    log: {format: json}
    listen: 0.0.0.0:7080
    # Every replica shows the same key, so one pin fits them all.
    tls: {cert: /etc/relay-tls/tls.crt, key: /etc/relay-tls/tls.key}
    admin: {listen: "0.0.0.0:7081"}
    storage: {max_bytes: 1GiB}
    dedupe:
      redis: ${REDIS_URL}
      group: head-office
    destinations:
      - name: app
        sink: ${WEBHOOK_URL}
---
# For senders outside the cluster, add "type: LoadBalancer".
apiVersion: v1
kind: Service
metadata:
  name: relay-secondary
spec:
  selector: {app.kubernetes.io/name: relay-secondary}
  ports:
    - {name: messages, port: 7080, targetPort: messages}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay-secondary
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: relay-secondary}
  template:
    metadata:
      labels: {app.kubernetes.io/name: relay-secondary}
    spec:
      # This covers the drain's timeout, and 5 s for the stop.
      terminationGracePeriodSeconds: 30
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
          args: [secondary, --config, /etc/relay/relay.yaml]
          env:
            - name: REDIS_URL
              valueFrom: {secretKeyRef: {name: relay-secondary, key: redis-url}}
            - name: WEBHOOK_URL
              valueFrom: {secretKeyRef: {name: relay-secondary, key: webhook-url}}
            - name: RELAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: relay-secondary, key: link-token}}
            - name: RELAY_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: relay-secondary, key: admin-token}}
          ports:
            - {name: messages, containerPort: 7080}
            - {name: admin, containerPort: 7081}
          startupProbe:
            httpGet: {path: /live, port: messages, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # /health fails while the pod cannot accept messages, as when its storage is full. /live does not, because a
          # restart would not help.
          readinessProbe:
            httpGet: {path: /health, port: messages, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /live, port: messages, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          # If the drain fails, the senders send the pod's messages again, after their resend_after.
          lifecycle:
            preStop:
              exec:
                command: [relay, drain, --stop-accepting, --timeout, 20s, --admin, "127.0.0.1:7081"]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/relay, readOnly: true}
            - {name: tls, mountPath: /etc/relay-tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: relay-secondary}
        - name: tls
          secret: {secretName: relay-secondary-tls}
        # Kubernetes evicts a pod that passes this limit, so keep it well above storage.max_bytes.
        - name: data
          emptyDir: {sizeLimit: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: relay-secondary
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: relay-secondary}
