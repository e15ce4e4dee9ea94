"""The ask, check, ask again loop."""
