"""The build: from a run folder to Arrow shards, a summary and a dataset card. Start with `stage.py`."""
