"""DALR (arXiv 2506.21096): a sentence encoder that learns from captioned images and frozen teachers."""
