"""`review`: an offline page for correcting evidence."""
