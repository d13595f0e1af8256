# One model cache for all pods, so that a new pod downloads nothing.
# Patch the claim's storageClassName to a class that offers ReadWriteMany. Most default classes do not.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [claim.yaml]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/headGroupSpec/template/spec/volumes/0
        value: &claim {name: models, persistentVolumeClaim: {claimName: longtalk-models}}
      - {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/volumes/0, value: *claim}
      - {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/volumes/0, value: *claim}
      - {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/2/template/spec/volumes/0, value: *claim}
