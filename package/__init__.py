"""Classify a camera's frames from class names alone. `bpre.runtime` is the API."""

__version__ = "0.2.0"
