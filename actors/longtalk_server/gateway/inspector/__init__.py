"""A page that shows what is remembered. It is served as written, with no build step."""
