"""Retrieval figures and their uncertainty, for the student, DALR, DASD and the reports alike."""
