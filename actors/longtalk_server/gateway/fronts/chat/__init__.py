"""OpenAI's chat completions API, and its list of models."""
