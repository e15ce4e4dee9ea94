"""Pairs and their images, read from an MMEB snapshot or a table."""
