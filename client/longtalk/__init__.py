"""The Longtalk client."""
