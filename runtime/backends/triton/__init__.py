"""Encoders on a Triton Inference Server, which many processes share. All else stays on this machine's CPU."""
