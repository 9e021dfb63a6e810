"""What one region has learned: embeddings in, answers out. Nothing here knows of pixels or encoders."""
