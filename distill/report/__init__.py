"""Rates, the audit of the controls, and the pages and cards that show a run."""
