"""Finding an image, checking it, and fitting it to a model's limits."""
