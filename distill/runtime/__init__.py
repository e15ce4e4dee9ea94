"""Plumbing: the event loop, helper processes and scratch tables."""
