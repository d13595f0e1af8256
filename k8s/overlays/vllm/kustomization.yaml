apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/tls, ../../components/monitoring]
configMapGenerator:
  - name: longtalk
    behavior: merge
    literals:
      - LONGTALK_UPSTREAM=http://vllm:8000/v1
      - LONGTALK_MODEL=Qwen/Qwen3-8B
      - LONGTALK_REMOTE__TOKENIZER=Qwen/Qwen3-8B
      - LONGTALK_REMOTE__WARM=true
      - LONGTALK_BUDGET=8192
patches:
  - target: {kind: RayService}
    # Decode only relays.
    patch: |
      - {op: test, path: /spec/rayClusterConfig/workerGroupSpecs/1/groupName, value: decode}
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/resources
        value:
          requests: {cpu: "1", memory: 2Gi}
          limits: {memory: 2Gi}
