apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: longtalk-serving
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/part-of: longtalk, app.kubernetes.io/component: serving}
---
# With one decode pod, or for the head, this blocks a node drain: roll out a new cluster first.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: longtalk-decode
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/part-of: longtalk, app.kubernetes.io/component: decode}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: longtalk-head
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/part-of: longtalk, app.kubernetes.io/component: head}
