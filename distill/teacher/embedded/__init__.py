"""A SmolVLM in this process, with no server. Start at `teacher.py`."""
