"""Looking before a long run: `check` needs no teacher, and `preview` asks one for a sample."""
