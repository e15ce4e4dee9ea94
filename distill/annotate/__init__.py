"""Asking the teacher: ask, store the reply, check it, and repair it. Start with `stage.py`."""
