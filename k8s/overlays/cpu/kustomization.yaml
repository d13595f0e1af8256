apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/tls, ../../components/monitoring]
configMapGenerator:
  - name: longtalk
    behavior: merge
    # The engine would otherwise count the node's cores, and not the pod's.
    literals: [LONGTALK_DECODE__THREADS=4]
