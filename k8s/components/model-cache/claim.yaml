apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: longtalk-models
spec:
  storageClassName: read-write-many
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
