"""The default judge, which runs in this process. Start at `judge.py`."""
