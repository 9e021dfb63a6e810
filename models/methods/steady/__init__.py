"""`bpre-steady`, the default method. docs/steady.md explains it."""

from bpre.models.methods.steady.method import Steady

__all__ = ["Steady"]
