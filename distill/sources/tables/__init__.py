"""One file for each format. `formats.py` picks the reader, and `rows.py` makes rows of its records."""
