"""Gives chunks their vectors, and is the only client of Milvus."""
