"""Cameras in, reports out, while commands change what runs."""
