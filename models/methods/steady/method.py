"""BPRE's prototypes, queues and rewards, arranged to be safe on a camera's stream. docs/steady.md explains it.

The numbers in these files were fitted together: after changing one, run benchmarks/steady.py.
"""

import torch
from torch import Tensor

from bpre.models.methods import parts
from bpre.models.methods.base import MethodSource, Outcome, Setting, Settings, Slot, State
from bpre.models.methods.parts import Queue, Sample, project, unit
from bpre.models.methods.steady import memory
from bpre.models.methods.steady.examples import EXAMPLE_RIDGE, EXAMPLE_SLOTS, Correction, add_example, anchors
from bpre.models.methods.steady.memory import Prototypes, Sighting
from bpre.models.methods.steady.names import TALLY_SLOTS, Names, Trust, among_real, prior, tally
from bpre.models.methods.steady.runs import RUN_SLOTS, follow

VOTE, LABEL, CHANCE = 1.3, 1.5, 0.49  # inverse temperatures: of the tallied vote, the label learned, the run filter
REWARD = {  # BPRE's, with most weight on confidence, and no warm-up as `Trust` has that job
    "similarity_weight": 0.2,
    "confidence_weight": 0.6,
    "diversity_weight": 0.2,
    "tau_confidence": 1 / LABEL,
    "r_min": 0.0,
    "warmup": 1.0,
}
TAU_QUEUE, BETA = 0.1, 21  # as in BPRE: of a queue's weights, and the sharpness of its term
GAIN, GAIN_POWER, LEAST_SHARE = 2, 4, 0.01  # a frame joins prototypes by its reward's power; smaller labels are noise
TAUGHT_PULL, TAUGHT_SAY = 1.1, 0.91  # with all classes taught: the prototypes' added weight, and their say in labels
RECORD_WEIGHTS = (-2.11, 3.76, 2.56, -1.84)  # in the log of the score's factor; see `_calibrate`
MATURE_WEIGHT, TAUGHT_WEIGHT = -0.52, -0.16  # likewise
RECORD_FRAMES, RECORD_SCALE = 5, 0.4  # frames until the record has half its say; our confidence is taken at this scale


class Steady(MethodSource):
    name = "bpre-steady"
    state_version = 2
    progress = "stream_mean"  # a repeat leaves it as it is
    sizes = parts.QUEUE_SIZE
    slots = {
        "frames": Slot((), "int64"),
        "record": Slot((4,)),  # see `_calibrate`
        **TALLY_SLOTS,
        **EXAMPLE_SLOTS,
        **Queue.slots(),
        **parts.HISTORY_SLOTS,
        **memory.MEMORY_SLOTS,
        **RUN_SLOTS,
    }
    settings = {
        "centring": Setting(0.64, 0, 1, "share of each name's mean logit that is taken as its bias"),
        "levelling": Setting(0.54, 0, 1, "how far the names' logits are brought to one spread"),
        "neighbour_weight": Setting(1.6, 0, 10, "how far a frame's logits move to those of its neighbours"),
        "prior_weight": Setting(0.78, 0, 10, "weight of how common each class has been"),
        "prototype_weight": Setting(16, 0, 1000, "weight of the visual prototypes"),
        "queue_weight": Setting(3.9, 0, 1000, "weight of the queues"),
        "run_weight": Setting(1.3, 0, 10, "weight of the frames just before, where classes come in runs", frozen=0),
        "example_weight": Setting(23, 0, 1000, "weight of the taught examples"),
        "patience": Setting(1, 0.01, 1000, "2 waits for twice as many distinct frames before it adapts as much"),
        "horizon": Setting(2000, 500, 20_000, "distinct frames over which the stream is forgotten, plus 20 a class"),
        "repeat_distance": Setting(0.015, 1e-6, 1, "cosine distance within which a frame repeats an earlier one"),
        "view_share": parts.VIEW_SETTINGS["view_share"],
    }

    def start(self, state: State) -> State:
        return {
            "metric": memory.first_metric(state["text"], memory.RIDGE),
            "example_metric": memory.first_metric(state["text"], EXAMPLE_RIDGE),
        }

    def step(self, state: State, views: Tensor, settings: Settings) -> Outcome:
        sample = parts.select_views(state, views, state["text"], settings)
        frame = Sighting.of(state, unit(sample.plain + sample.feature), settings)
        frames, (visual, restarted) = state["frames"] + 1, Prototypes.of(state, *anchors(state))
        queue = Queue.of(state)

        # What the names and the examples say.
        trust, correction = Trust.of(state, frame, settings), Correction.of(state, frame.feature, settings)
        names = Names.of(state, frame, trust, settings)
        frozen = correction.correct(names.plain)
        vote = (VOTE * among_real(state, frozen)).softmax(0)
        head = among_real(state, correction.correct(names.corrected) + prior(state, trust, settings))

        # What the prototypes and the queues add, and then the frames just before.
        pull = settings["prototype_weight"] * (trust.prototypes + TAUGHT_PULL * correction.coverage * trust.mature)
        cache = (BETA * (project(unit(queue.blend(queue.rewards / TAU_QUEUE)), frame.feature) - 1)).exp()
        learned = pull * visual.likeness(frame) + settings["queue_weight"] * trust.familiar * trust.balance * cache
        distance, history = parts.diversity(state, frame.feature)
        fresh = memory.novelty(state, distance, settings)
        lean, runs = follow(state, (CHANCE * (head + learned)).softmax(0), vote, distance, fresh)
        logits = head + learned + settings["run_weight"] * lean

        # Prototypes have a say in their own labels only as far as examples anchor them, so no mistake feeds itself.
        teacher = head + TAUGHT_SAY * correction.coverage * learned
        label, reward = (LABEL * teacher).softmax(0), _reward(visual, sample._replace(logits=teacher), distance, frames)
        weight = frame.novelties.amin(0)
        shares = GAIN * weight * reward.clamp(min=0) ** GAIN_POWER * torch.where(label > LEAST_SHARE, label, 0.0)
        visual = visual.add(frame, shares)
        change, remembered = memory.remember(state, frame, weight, settings)
        queue = queue._replace(rewards=queue.rewards * change.decay)  # or the first good frames would stay for ever
        queue = queue.offer(teacher.argmax(0, keepdim=True), frame.feature, reward, frames, weight > 0.5)

        factor, record = _calibrate(state, logits, names, trust, correction)
        logits = _with_background(state, factor * logits, frozen / names.scale)
        changed = {"frames": frames, **restarted, "record": state["record"] * change.decay + weight * record}
        changed |= tally(state, frame, weight, change.decay, label, vote) | remembered | visual.state(change)
        return Outcome(changed | queue.state() | history | runs, logits, reward)

    def teach(self, state: State, example: Tensor, label: Tensor, settings: Settings) -> State:
        return add_example(state, example, label)


def _reward(visual: Prototypes, sample: Sample, distance: Tensor, frames: Tensor) -> Tensor:
    """Its similarity term weighs each prototype by its frames, since most classes may never have appeared."""
    mean = visual.sums.sum(0, keepdim=True) / visual.weights.sum().clamp(min=memory.TINY)
    return parts.reward(mean, sample, distance, frames, {name: torch.tensor(value) for name, value in REWARD.items()})


def _with_background(state: State, logits: Tensor, frozen: Tensor) -> Tensor:
    """A background class wins exactly where names and examples alone say so, whatever the others have learned."""
    return torch.where(state["background"] > 0, frozen, logits - logits.amax(0) + among_real(state, frozen).amax(0))


def _calibrate(
    state: State, logits: Tensor, names: Names, trust: Trust, correction: Correction
) -> tuple[Tensor, Tensor]:
    """The factor on the logits that makes the score a fair chance of being right, and this frame's part in the record.

    It starts at CLIP's own temperature. Accuracy follows plain CLIP's confidence, and rises with the share of its
    answers that are changed; so the record holds the frames, and their sums of those two and of our own confidence.
    """
    plain = among_real(state, names.plain / names.scale).softmax(0)
    differs = plain.argmax(0, keepdim=True) != logits.argmax(0, keepdim=True)
    ours = (RECORD_SCALE * logits).softmax(0)
    record = torch.stack([plain.sum(), plain.amax(0), differs.float().sum(), ours.amax(0)])
    means = state["record"] / (state["record"][0] + RECORD_FRAMES)
    fitted = (means * torch.tensor(RECORD_WEIGHTS)).sum() + means[0] * names.scale.log() + MATURE_WEIGHT * trust.mature
    return (trust.familiar * fitted + TAUGHT_WEIGHT * correction.coverage).exp() / names.scale, record
