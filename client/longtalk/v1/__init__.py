"""The stubs that `make stubs` generates from protos/."""
