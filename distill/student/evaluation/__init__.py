"""Encoding an evaluation set, and Recall@1."""
