"""What `bpre-steady` does with labelled examples. Only teaching writes this state, so no stream can wash it out.

The examples make a Gaussian classifier: a mean for each class, and a metric from how they vary within their classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bpre.models.methods.base import Settings, Slot, State
from bpre.models.methods.parts import NEVER, count, project, retaught, zero_shot

EXAMPLE_RIDGE = 0.012
EXAMPLE_GAIN = 1.6  # an example's weight in its class's prototype
MOST_EXAMPLES = 50  # that count there
UNLEARNED_GAIN = 2  # times `example_weight`, added while the prototypes have not learned from frames
NEAR = 1e-3  # in the examples' metric, nothing is nearer than this
ENOUGH = 5  # examples with which a class counts as fully taught
HALF_WEIGHT = 5.5  # examples for each taught class at which they have half of `example_weight`
SLACK_POWER = 0.65  # a mean of few frames is further from every frame; 1 would allow for that in full
CLAIM_WEIGHT, CLAIM_MARGIN, CLAIM_BONUS = 0.41, 0.37, 0.13  # of the taught classes against the others
ALL_NAMES_POWER, OWN_NAME_POWER = 0.23, 0.14  # how fast trust in a name falls as all names, and it, miss examples

EXAMPLE_SLOTS = {
    "taught": Slot(("classes",), "int64", written_by="teach", show="examples"),
    "example_means": Slot(("classes", "width"), written_by="teach"),
    "example_lengths": Slot(("classes",), written_by="teach"),  # of the means, squared, in the examples' metric
    "example_metric": Slot(("width", "width"), written_by="teach"),
    # The chance that the names gave to other classes, summed
    "example_misses": Slot(("classes",), written_by="teach", from_text=True),
}


def add_example(state: State, example: Tensor, label: Tensor) -> State:
    shots, means, metric = state["taught"].float(), state["example_means"], state["example_metric"]
    before, residual = (label * shots).sum(), example - label[None, :] @ means
    dual, weight = residual @ metric, before / (before + 1)  # Welford's update of the scatter, made on its inverse
    cut = dual * (weight / (1 + weight * (dual * residual).sum())).sqrt()
    means, metric = means + label[:, None] * residual / (before + 1), metric - cut.T * cut
    own = label[None, :] @ means
    lengths = state["example_lengths"] - project(means, cut).square()
    return {
        "taught": state["taught"] + label.long(),
        "example_means": means,
        "example_lengths": torch.where(label > 0, (own @ metric * own).sum(), lengths),
        "example_metric": metric,
        "example_misses": state["example_misses"] + label * (1 - zero_shot(state, example).softmax(0)),
    }


def anchors(state: State) -> tuple[Tensor, Tensor]:
    """What each class's prototype starts from (BPRE's Eq. 9): the mean of its examples, and that mean's weight."""
    return state["example_means"], EXAMPLE_GAIN * state["taught"].float().clamp(max=MOST_EXAMPLES)


def _measure(state: State, point: Tensor) -> tuple[Tensor, Tensor]:
    """`point` (1, width) times the examples' metric, and its squared distance in it to each class's mean."""
    dual = point @ state["example_metric"]
    squares = (dual * point).sum() - 2 * project(state["example_means"], dual) + state["example_lengths"]
    return dual, squares.clamp(min=NEAR)


class Correction(NamedTuple):
    """How the examples correct the logits that class names give to one frame. With none taught, they don't."""

    distrust: Tensor  # classes: 0 where the name fitted the examples, 1 where it missed them all
    nearness: Tensor  # classes: 0 for a class without examples
    coverage: Tensor  # 0 with no examples, 1 with enough for every class

    @classmethod
    def of(cls, state: State, feature: Tensor, settings: Settings) -> "Correction":
        """Distances count as ratios, which suits a still scene with tiny changes as well as a varied stream."""
        counts = state["taught"].float()
        mass = (state["mass"] + counts.sum()).clamp(min=1e-9)  # the examples show the stream too
        mean = (state["mass"] * state["stream_mean"] + counts[None, :] @ state["example_means"]) / mass
        taught, shots = counts > 0, counts.clamp(min=1)
        (dual, to_class), (mean_dual, apart) = _measure(state, feature), _measure(state, mean)
        to_mean = ((dual - mean_dual) * (feature - mean)).sum().clamp(min=NEAR)

        slack = (1 + 1 / shots) / (1 + 1 / mass.clamp(min=1))
        ratios = torch.where(taught, (to_mean / to_class).log() + SLACK_POWER * slack.log(), NEVER)
        # A class without examples has no distance to compare, so the taught ones must beat the stream's own mean.
        claim = (ratios - (1 + CLAIM_MARGIN * apart / to_class).log()).amax(0) + CLAIM_BONUS
        support = counts.sum() / (counts.sum() + HALF_WEIGHT * taught.float().sum()).clamp(min=1)
        real = 1 - state["background"]
        coverage = (real * counts / ENOUGH).clamp(max=1).sum() / real.sum()
        # The prototypes carry part of what examples teach, but only once frames have been learned from. Under --freeze
        # none are, so the examples take that part on themselves.
        unlearned = torch.maximum(counts.sum() / mass, retaught(state, state["example_means"])[1].float().mean())
        weight = settings["example_weight"] * (1 + UNLEARNED_GAIN * coverage * unlearned)
        nearness = weight * support * (ratios - ratios.amax(0) + CLAIM_WEIGHT * claim)

        misses, classes = state["example_misses"], count(counts)
        above_chance = (1 - misses.sum() / counts.sum().clamp(min=1) * classes / (classes - 1)).clamp(min=1e-3)
        fit = above_chance**ALL_NAMES_POWER * (1 - misses / shots).clamp(min=1e-4) ** OWN_NAME_POWER
        return cls(
            distrust=torch.where(taught, 1 - fit, 0.0),
            nearness=torch.where(taught, nearness, 0.0),
            coverage=coverage,
        )

    def correct(self, logits: Tensor) -> Tensor:
        """A class whose name fails starts level with the best name, and its examples decide."""
        return logits + self.distrust * (logits.amax(0) - logits) + self.nearness
