# Fill in a copy and apply it. It is in no kustomization, so that applying one never overwrites yours.
apiVersion: v1
kind: Secret
metadata:
  name: longtalk
stringData:
  LONGTALK_STORE: postgresql+psycopg://longtalk:PASSWORD@postgres:5432/longtalk
  LONGTALK_INDEXER__URI: http://milvus:19530
  LONGTALK_INDEXER__TOKEN: USER:PASSWORD
  LONGTALK_REMOTE__KEY: ""
