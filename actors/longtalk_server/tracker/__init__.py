"""Encodes messages, so that memory can rank the past by meaning."""
