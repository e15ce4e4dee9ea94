"""Import and export: the authors' JSON, and Parquet for the hub."""
