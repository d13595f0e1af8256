"""OpenAI's and Anthropic's HTTP APIs. Each is a front: a thin translation to one `Completion` and back."""
