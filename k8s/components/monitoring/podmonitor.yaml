# Several pods may answer for one gateway, so the dashboard counts each `gateway` label once.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: longtalk
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: longtalk, app.kubernetes.io/component: serving}
  podMetricsEndpoints:
    - {port: serve-http, path: /metrics}
