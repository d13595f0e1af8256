"""The calls of the gRPC contract and their checks, which gRPC and the HTTP routes share."""
