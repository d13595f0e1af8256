"""OpenAI's chat completions API, on the same turn code as gRPC."""
