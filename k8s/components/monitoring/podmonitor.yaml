# A serving pod has one gateway, to which its proxy prefers to route.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: longtalk
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: longtalk, app.kubernetes.io/component: serving}
  podMetricsEndpoints:
    - {port: serve, path: /metrics}
