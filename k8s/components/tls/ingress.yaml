apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: longtalk-grpc
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: GRPC
    nginx.ingress.kubernetes.io/proxy-body-size: 32m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "180"
spec:
  ingressClassName: nginx
  tls: [{hosts: [grpc.longtalk.example], secretName: longtalk-tls}]
  rules:
    - host: grpc.longtalk.example
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: longtalk-serve-svc, port: {name: serve-grpc}}}
---
# /metrics needs no key, so it stays inside.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: longtalk-http
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 32m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "180"
spec:
  ingressClassName: nginx
  tls: [{hosts: [longtalk.example], secretName: longtalk-tls}]
  rules:
    - host: longtalk.example
      http:
        paths:
          - path: /v1
            pathType: Prefix
            backend: &http {service: {name: longtalk-serve-svc, port: {name: serve-http}}}
          - {path: /inspector, pathType: Prefix, backend: *http}
          - {path: /mcp, pathType: Exact, backend: *http}
