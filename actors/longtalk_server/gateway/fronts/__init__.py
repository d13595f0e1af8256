"""Three vendors' HTTP APIs, each a thin translation to one `Completion` and back."""
