"""The front door: gRPC and HTTP. Protobuf goes no further in than this package."""
