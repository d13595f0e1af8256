# Serve's proxies have no TLS, so an ingress controller ends it. Patch in your host names and class.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [ingress.yaml]
