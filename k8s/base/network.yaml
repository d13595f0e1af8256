# Ray's own ports run whatever code they are sent, so only Ray's pods and the operator reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: longtalk
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: longtalk}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: longtalk}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}, {port: 8000}]
    - from:
        - namespaceSelector: {}
      ports: [{port: 8000}, {port: 50051}]
