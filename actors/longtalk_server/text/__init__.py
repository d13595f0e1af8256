"""The analysis of English and Chinese text. It knows nothing of messages or sessions."""
