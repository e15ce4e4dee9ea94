"""Organizations and readouts. Pure."""
