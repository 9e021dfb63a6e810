"""The inverse of a ridge plus the outer products of some rows, kept up one row at a time.

It is stored as `explained` (width, width), which starts as zeros: a vector times this is the part of it that the rows
so far account for. The rest, its novel part, is the vector times that inverse and the ridge. It plays down what the
rows share, and how they usually vary.
"""

import torch
from torch import Tensor


def novel_part(explained: Tensor, row: Tensor) -> Tensor:
    return torch.addmm(row, row, explained, alpha=-1)  # 1, width


def add_outer(matrix: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """`matrix` plus the outer product of two rows, in one kernel."""
    return torch.addmm(matrix, down.T, across)
