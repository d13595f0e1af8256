"""The rolling summary, the compaction that extends it, and the check on a model's lines."""
