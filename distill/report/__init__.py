"""The HTML pages of `report` and `compare`."""
