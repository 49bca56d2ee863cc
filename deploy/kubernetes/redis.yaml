# One Redis for the dedupe claims of secondary.yaml. Leave this file out if you have a Redis already.
# docs/guides/kubernetes.md says how to make the Secret.
apiVersion: v1
kind: Service
metadata:
  name: relay-redis
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: relay-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: relay-redis
spec:
  replicas: 1
  serviceName: relay-redis
  selector:
    matchLabels: {app.kubernetes.io/name: relay-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: relay-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7
          command:
            - redis-server
            - /etc/redis/password.conf
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --maxmemory
            - 1gb
            - --maxmemory-policy
            - noeviction
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: password, mountPath: /etc/redis, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: password
          secret: {secretName: relay-redis}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
