apiVersion: ray.io/v1
kind: RayService
metadata:
  name: longtalk
spec:
  serveConfigV2: filled in from deploy/cluster.yaml
  # After an upgrade's switch, the old cluster outlives its longest reply.
  rayClusterDeletionDelaySeconds: 180
  excludeHeadPodFromServeSvc: true
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/name: longtalk, app.kubernetes.io/component: head}
        spec:
          <<: &pod
            terminationGracePeriodSeconds: 150
            enableServiceLinks: false # They would add LONGTALK_* variables that are no settings.
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
              fsGroup: 1000
              seccompProfile: {type: RuntimeDefault}
            volumes:
              - {name: models, persistentVolumeClaim: {claimName: longtalk-models}}
              - {name: data, emptyDir: {}}
          containers:
            - <<: &container
                name: ray
                image: longtalk:cpu
                envFrom:
                  - configMapRef: {name: longtalk}
                  - secretRef: {name: longtalk}
                volumeMounts:
                  - {name: models, mountPath: /models}
                  - {name: data, mountPath: /data}
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
              # A port reaches the Serve Service only if its name is serve or serve-*.
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
                - {name: serve-grpc, containerPort: 50051}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
    workerGroupSpecs:
      - groupName: serving
        replicas: 2
        minReplicas: 2
        maxReplicas: 16
        rayStartParams:
          resources: '"{\"gateway\": 1, \"coordinator\": 1, \"tracker\": 1, \"indexer\": 1}"'
        template:
          metadata:
            labels: {app.kubernetes.io/name: longtalk, app.kubernetes.io/component: serving}
          spec:
            <<: *pod
            containers:
              - <<: *container
                ports: &ports
                  - {name: serve, containerPort: 8000}
                  - {name: serve-grpc, containerPort: 50051}
                # The pod's own proxy, which fails this while it drains.
                readinessProbe: &ready
                  httpGet: {path: /-/healthz, port: serve}
                  periodSeconds: 5
                  timeoutSeconds: 5
                livenessProbe: &alive
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                  initialDelaySeconds: 30
                  timeoutSeconds: 5
                  failureThreshold: 12
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {memory: 8Gi}
      - groupName: decode
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams:
          resources: '"{\"decode\": 1}"'
        template:
          metadata:
            labels: {app.kubernetes.io/name: longtalk, app.kubernetes.io/component: decode}
          spec:
            <<: *pod
            containers:
              - <<: *container
                ports: *ports
                readinessProbe: *ready
                livenessProbe: *alive
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {memory: 8Gi}
      - groupName: summariser
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams:
          resources: '"{\"summariser\": 1}"'
        template:
          metadata:
            labels: {app.kubernetes.io/name: longtalk, app.kubernetes.io/component: summariser}
          spec:
            <<: *pod
            containers:
              - <<: *container
                ports: *ports
                readinessProbe: *ready
                livenessProbe: *alive
                resources:
                  requests: {cpu: "1", memory: 2Gi}
                  limits: {memory: 2Gi}
