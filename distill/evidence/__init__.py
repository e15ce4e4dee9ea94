"""Schema, parser and content checks. Pure: nothing here talks to a teacher or a run folder."""
