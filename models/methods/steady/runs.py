"""`bpre-steady`'s filter over time: it learns whether classes come in runs, and leans on the run only if they do."""

import torch
from torch import Tensor

from bpre.models.methods.base import Slot, State

# Rival guesses. The first four give the chance that the class stays from one frame to the next. The last is that there
# are no runs but the classes' shares have shifted, as when a camera is moved; that would otherwise pass for runs.
STAY, SHIFT = (0.0, 0.5, 0.9, 0.98, 0.0), (0.0, 0.0, 0.0, 0.0, 1.0)
EVIDENCE_FADE, SHARE_FADE, RECENT_FADE, PACE_FADE = 0.0067, 0.00076, 0.02, 0.05  # for each frame that is not a repeat
RECENT_FRAMES = 3  # the recent shares start as this many frames of the long-run ones
DOUBT, HANDICAP = 3.6, 0.12  # nats by which a guess must beat the first to be believed: once, and for each frame
FIRST_PACE = 0.2  # the distance between frames that is usual until the stream shows its own
EASE, JUMP_COST = 2.4, 1.6  # log odds added to staying at the usual pace, and taken off for each log unit above it
RELEASE = 3.0  # how fast a repeat lets go of its odds as the vote changes

RUN_SLOTS = {
    "run_belief": Slot(("classes",)),  # which class the last frame was
    "run_shares": Slot(("classes",)),  # how common each class is
    "run_recent": Slot(("classes",)),  # and has been of late
    "run_lean": Slot(("classes",)),  # the last frame's odds, less 1
    "run_vote": Slot(("classes",)),  # the last frame's `vote`
    "run_evidence": Slot((len(STAY),)),  # log likelihood of each guess
    "run_pace": Slot(()),  # the usual log distance from one frame to the next
}


def follow(state: State, chances: Tensor, vote: Tensor, distance: Tensor, fresh: Tensor) -> tuple[Tensor, State]:
    """The log odds that the frames before this one add to each class.

    `chances` (classes) are this frame's own, and `vote` (classes) is from names and examples. `distance` is the cosine
    distance to the latest frames, and `fresh` is 0 if the frame repeats one of them, else up to 1.
    """
    shares, recent = state["run_shares"] + 1, state["run_recent"]
    rarity = (shares * (1 - state["background"])).sum() / shares
    staying = state["run_belief"] * rarity - 1  # classes: the odds against a draw by the long-run shares, less 1
    shifted = (recent * rarity + RECENT_FRAMES) / (recent.sum() + RECENT_FRAMES) - 1

    pace = (distance.clamp(min=1e-3) / FIRST_PACE).log()
    ease = (EASE - JUMP_COST * (pace - state["run_pace"])).clamp(-15, 4).exp()  # a jump is probably a cut
    guesses, shifts = torch.tensor(STAY), torch.tensor(SHIFT)
    stays, doubted = guesses * ease / (guesses * ease + 1 - guesses), guesses + shifts > 0
    leans = stays[:, None] * staying + shifts[:, None] * shifted  # guesses, classes
    mixed = ((state["run_evidence"] - DOUBT * doubted).softmax(0)[:, None] * leans).sum(0)
    likelihoods = (1 + (leans * chances).sum(1)).log() - HANDICAP * doubted

    # A repeat is no new evidence, so it keeps the odds that its first showing had. But if the vote changes,
    # something small has happened in a still scene, such as a gate opening, and the old odds are dropped.
    held = (-RELEASE * (vote - state["run_vote"]).abs().sum()).exp()
    lean = fresh * mixed + (1 - fresh) * held * state["run_lean"]
    belief = (1 + lean) * chances
    return (1 + lean).log(), {
        "run_belief": belief / belief.sum(),
        "run_shares": state["run_shares"] * (1 - fresh * SHARE_FADE) + fresh * chances,
        "run_recent": recent * (1 - fresh * RECENT_FADE) + fresh * chances,
        "run_lean": lean,
        "run_vote": vote,
        "run_evidence": state["run_evidence"] * (1 - fresh * EVIDENCE_FADE) + fresh * likelihoods,
        "run_pace": state["run_pace"] + fresh * PACE_FADE * (pace - state["run_pace"]),
    }
