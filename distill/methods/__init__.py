"""Two neighbouring methods, DALR and DASD, and what they share."""
