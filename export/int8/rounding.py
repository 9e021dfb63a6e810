"""Rounding a matrix to int8 so that its products, not its entries, stay closest: GPTQ (Frantar et al., 2022)."""

from typing import NamedTuple

import torch
from torch import Tensor

DAMPING = 0.3  # of a typical input's variance. It is high because a few photos stand in for every camera.
STRIDE = 64
SPARSE = 4  # the mean variance over the median
# Without VNNI, x86 adds the products of each two rows in 16 bits. These are limits on the sum of two such weights.
ANY_PAIR = 254
SAFE_PAIR = 128  # times 255, the largest input, it still fits


class Moments:
    """The mean and covariance of a layer's inputs."""

    def __init__(self, width: int) -> None:
        self._count = 0.0
        self._sum, self._products = torch.zeros(width), torch.zeros(width, width)

    def add(self, rows: Tensor, weight: float = 1.0) -> None:
        self._count += weight * len(rows)
        self._sum += weight * rows.sum(0)
        self._products.addmm_(rows.T, rows, alpha=weight)

    def mean(self) -> Tensor:
        return self._sum / self._count

    def covariance(self) -> Tensor:
        return self._products / self._count - self.mean().outer(self.mean())

    def is_sparse(self) -> bool:
        """Whether a few inputs hold most of the variance."""
        variances = self.covariance().diagonal()
        return bool(variances.mean() > SPARSE * variances.median())


class Rounded(NamedTuple):
    weight: Tensor  # int8 (inputs, outputs)
    scales: Tensor  # (outputs,)
    bias: Tensor  # (outputs,)


def round_nearest(weight: Tensor, levels: int = 127) -> Rounded:
    scales = weight.abs().amax(0).clamp_min(1e-12) / levels
    return Rounded((weight / scales).round().to(torch.int8), scales, torch.zeros_like(scales))


def round_layer(weight: Tensor, bias: Tensor, inputs: Moments, pair_limit: int = ANY_PAIR) -> Rounded:
    """Round row by row, each making up for the errors of the rows before it; the bias takes the mean error."""
    pairs = weight[: len(weight) // 2 * 2].unflatten(0, (-1, 2)).sum(1)
    scales = torch.maximum(round_nearest(weight).scales, pairs.abs().amax(0) / pair_limit)
    covariance = inputs.covariance()
    variances = covariance.diagonal()
    variances += DAMPING * variances.median() + 1e-3 * variances.mean() + 1e-5 * inputs.mean().square().mean() + 1e-12
    order = variances.argsort()  # the inputs that vary most are rounded first, from the end
    factor = torch.linalg.cholesky(covariance[order][:, order])
    feedback = (factor / factor.diagonal()).T.contiguous()  # (inputs, inputs), upper triangular
    exact = (weight / scales)[order]
    errors = torch.zeros_like(exact)
    for end in range(len(exact), 0, -STRIDE):
        start = max(end - STRIDE, 0)
        wanted = exact[start:end] + feedback[start:end, end:] @ errors[end:]
        for row in range(end - 1, start - 1, -1):
            target = torch.addmv(wanted[row - start], errors[row:end].T, feedback[row, row:end])
            errors[row] = exact[row] - target.round_().clamp_(-127, 127)
    rounded = (exact - errors).round()[order.argsort()]
    return Rounded(rounded.to(torch.int8), scales, bias + inputs.mean() @ (weight - rounded * scales))
