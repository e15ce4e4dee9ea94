"""Stand-ins for a teacher: a scripted server, and the same behind vLLM's command line."""
