"""The client for vLLM and other OpenAI-style servers, hosted ones too. Start with `client.py`."""
