"""A second process that reads the source and decodes images, so that requests never wait for either."""
