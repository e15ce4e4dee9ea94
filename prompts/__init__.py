"""Jinja templates: one per kind of input."""
