"""A small sample through the whole pipeline, and what the whole source would cost."""
