"""Rates, and the audit of the controls."""
