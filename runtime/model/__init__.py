"""A bundle on a back end: pixels and prompts in, embeddings out."""
