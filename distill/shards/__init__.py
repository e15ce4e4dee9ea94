"""Arrow shards, and the authors' JSON in and out."""
