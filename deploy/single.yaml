# For a one-machine Ray that you run yourself: `serve run deploy/single.yaml`.
# Unlike `longtalk serve`, this listens on every interface, so calls need an API key.
http_options: {host: 0.0.0.0, port: 8000}
grpc_options:
  port: 50051
  enable_reflection: true
  grpc_servicer_functions:
    - longtalk.v1.longtalk_pb2_grpc.add_LongtalkServicer_to_server
    - grpc_health.v1.health_pb2_grpc.add_HealthServicer_to_server
applications:
  - name: longtalk
    import_path: longtalk_server.app:build
