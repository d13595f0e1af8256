# Hands cluster.yaml to k8s/base. The ConfigMap itself is never applied.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: serve-config
    files: [config=cluster.yaml]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
