# The built-in engine has not run on a GPU. For production, prefer the vllm overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/tls, ../../components/monitoring]
configMapGenerator:
  - name: longtalk
    behavior: merge
    literals:
      - LONGTALK_MODEL=Qwen/Qwen3-8B
      - LONGTALK_BUDGET=8192
      - LONGTALK_DECODE__DEVICE=cuda
      - LONGTALK_DECODE__KV_HOST_MB=16384
patches:
  - target: {kind: RayService}
    patch: |
      - {op: test, path: /spec/rayClusterConfig/workerGroupSpecs/1/groupName, value: decode}
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/image
        value: longtalk:cuda
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/resources
        value:
          requests: {cpu: "4", memory: 48Gi}
          limits: {memory: 48Gi, nvidia.com/gpu: 1} # with 40 GB or more
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists}]
