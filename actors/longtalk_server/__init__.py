"""The Longtalk server: six Ray Serve deployments around a durable log and pure memory logic."""
