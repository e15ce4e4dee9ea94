"""Unit schemas as TOML, and JSON Schema for the config and the output rows."""
