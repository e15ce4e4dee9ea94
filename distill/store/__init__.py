"""The run folder: manifest, pairs, replies, and which reply counts."""
