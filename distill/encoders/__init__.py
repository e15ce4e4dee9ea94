"""Frozen encoders behind one interface, and their stored vectors."""
