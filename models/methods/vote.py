"""The vote of a frame's most confident views, which TPS and DMN-ZS take from TPT."""

from typing import NamedTuple

from torch import Tensor

from bpre.models.methods import parts
from bpre.models.methods.base import Settings, State

TINY = 1e-30  # stands in for a probability of zero under a logarithm
VOTE_SETTINGS = {"view_share": parts.VIEW_SETTINGS["view_share"]}


class Vote(NamedTuple):
    weights: Tensor  # 1, views: equal for those that are kept, and 0 for the others
    each: Tensor  # views, classes: the probabilities that the names give
    mean: Tensor  # 1, classes: those of the kept views
    entropy: Tensor  # of that mean


def take_vote(state: State, views: Tensor, settings: Settings) -> Vote:
    cosines, index = views @ state["text"].T, parts.positions(views)  # views, classes
    # With a one-hot row in place of each view, the kept views' mean is the weight that each was given.
    sample = parts.select_views(state, (index[:, None] == index[None, :]).float(), cosines.T, settings)
    each = (state["logit_scale"] * cosines).softmax(1)
    return Vote(sample.feature, each, sample.feature @ each, sample.entropy)
