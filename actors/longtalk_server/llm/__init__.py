"""What several actors need of a chat model: its files, its template, token counts and upstreams."""
