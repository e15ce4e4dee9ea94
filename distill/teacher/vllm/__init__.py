"""The client for vLLM and other OpenAI-style servers. Start with `client.py`."""
