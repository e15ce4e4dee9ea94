"""What every folder shares: the records that flow between them, ids, errors, settings and files."""
