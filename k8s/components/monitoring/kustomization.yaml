# Needs the Prometheus operator, and Grafana's dashboard sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [podmonitor.yaml, alerts.yaml]
configMapGenerator:
  - name: longtalk-dashboard
    files: [longtalk.json=dashboard.json]
    options:
      labels: {grafana_dashboard: "1"}
