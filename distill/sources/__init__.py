"""Reading a source as pairs: MMEB, a data set on the hub, or a table of the user's."""
