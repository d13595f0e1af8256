"""The KV cache: its tensors, and the pool that keeps them on the device, the host and the disk."""
