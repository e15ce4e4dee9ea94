"""Presets, the vLLM client, the embedded model and the server launcher."""
