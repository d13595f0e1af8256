apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../deploy
  - rayservice.yaml
  - settings.yaml
  - disruption.yaml
  - network.yaml
replacements:
  - source: {kind: ConfigMap, name: serve-config, fieldPath: data.config}
    targets:
      - select: {kind: RayService}
        fieldPaths: [spec.serveConfigV2]
