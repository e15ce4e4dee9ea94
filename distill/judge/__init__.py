"""Support: how well an input bears out a unit of evidence, as a judge model scores it. Start at `stage.py`."""
