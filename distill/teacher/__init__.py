"""The teacher: its settings, and the two ways to reach it (embedded, or behind vLLM)."""
