# Redis, a Ray head with autoscaling GPU workers, and the HTTP server, for KubeRay 1.6 or newer.
# It needs the image of cluster/Dockerfile, the secret `upland-secrets` and the config map
# `upland-redis`; docs/clusters.md says how to make them.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: upland
spec:
  rayVersion: 2.61.0
  # KubeRay makes the token, and keeps it in a secret with the cluster's name.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {disable-usage-stats: "true"}
    template:
      metadata:
        labels: {app.kubernetes.io/part-of: upland}
      spec:
        restartPolicy: Never
        containers:
          - name: head
            image: registry.example/upland:0.1.0
            env:
              - name: REDIS_AUTH
                valueFrom:
                  secretKeyRef: {name: upland-secrets, key: REDIS_PASSWORD}
              - name: UPLAND_MODEL
                value: redis://:$(REDIS_AUTH)@upland-redis:6379/0
            lifecycle:
              # A new head knows nothing of the last one's actors. Creation flags go here.
              postStart:
                exec:
                  command: [upland, up, --ray, "127.0.0.1:6379"]
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: metrics, containerPort: 8080}
            resources:
              requests: {cpu: "4", memory: 12Gi}
              limits: {cpu: "4", memory: 12Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {disable-usage-stats: "true"}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: upland}
        spec:
          restartPolicy: Never
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: registry.example/upland:0.1.0
              ports:
                - {name: metrics, containerPort: 8080}
              resources:
                requests: {cpu: "6", memory: 16Gi, nvidia.com/gpu: 1}
                limits: {cpu: "6", memory: 16Gi, nvidia.com/gpu: 1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: upland-redis
spec:
  serviceName: upland-redis
  selector:
    matchLabels: {app.kubernetes.io/name: upland-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: upland-redis, app.kubernetes.io/part-of: upland}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7.4
          env:
            # redis-cli reads this name, so the probe needs no password on its command line.
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: upland-secrets, key: REDIS_PASSWORD}
          command:
            - sh
            - -c
            - |
              exec redis-server /etc/upland/redis.conf - <<END
              requirepass "$REDISCLI_AUTH"
              bind 0.0.0.0
              maxmemory 8gb
              END
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli ping | grep -q PONG"]
          resources:
            requests: {cpu: "1", memory: 16Gi}
            limits: {memory: 16Gi}
          volumeMounts:
            - {name: configuration, mountPath: /etc/upland}
            - {name: data, mountPath: /data}
      volumes:
        - name: configuration
          configMap: {name: upland-redis}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: upland-redis
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: upland-redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: upland-http
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: upland-http}
  template:
    metadata:
      labels: {app.kubernetes.io/name: upland-http, app.kubernetes.io/part-of: upland}
    spec:
      containers:
        - name: http
          image: registry.example/upland:0.1.0
          env:
            - name: REDIS_AUTH
              valueFrom:
                secretKeyRef: {name: upland-secrets, key: REDIS_PASSWORD}
            - name: UPLAND_MODEL
              value: redis://:$(REDIS_AUTH)@upland-redis:6379/0
            - name: UPLAND_TOKEN
              valueFrom:
                secretKeyRef: {name: upland-secrets, key: UPLAND_TOKEN}
          readinessProbe:
            tcpSocket: {port: 8400}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: upland-http
spec:
  selector: {app.kubernetes.io/name: upland-http}
  ports: [{name: http, port: 8400}]
---
# Upland's pods reach each other freely. Other pods reach only the HTTP server and the metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: upland
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: upland}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: upland}
    - from: [{namespaceSelector: {}}]
      ports: [{port: 8400}, {port: 8080}]
