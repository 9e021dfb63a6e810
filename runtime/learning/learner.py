"""One region's classes, examples, state and unknown policy: an embedding in, a `Result` out."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bpre.runtime.backends.base import Backend
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.classes import class_key, find_class
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.imaging.blank import Colour
from bpre.runtime.learning.adapter import Adapter, Answer
from bpre.runtime.learning.blanks import taught_labels
from bpre.runtime.learning.checkpoint import Checkpoint, StoredTensor
from bpre.runtime.learning.examples import Example, not_replaced
from bpre.runtime.learning.method import DEFAULT_METHOD, METHODS, Method

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Result:
    label: str  # "unknown" if the frame is blank, a background class won, or the score is under the floor
    score: float  # the probability of the best class
    top: tuple[tuple[str, float], ...]  # up to five classes and their scores, best first
    zero_shot_label: str  # what the names say without adaptation
    reward: float  # how much the method thinks the frame is worth keeping
    unknown: bool
    blank: bool = False  # the frame shows nothing. It is unknown, unless an example was like it


@dataclass(frozen=True)
class Feed:
    """Where a learner's embeddings come from."""

    backbone: str
    weights: str  # embeddings of other weights mean nothing to a state
    logit_scale: float
    backend: Backend = CPU
    embeddings: Tensor | None = None  # (views, width): an encoder's output, which the step reads in place


@dataclass(frozen=True)
class Policy:
    """How a learner learns, and when it answers unknown."""

    method: str = DEFAULT_METHOD
    settings: Mapping[str, float] | None = None  # those that the user chose
    background: Sequence[str] = ()
    min_score: float = 0.0
    detect_blank: bool = True

    def __post_init__(self) -> None:
        Method(self.method).resolve(self.settings)
        if not 0 <= self.min_score < 1:
            raise UsageError(f"The lowest score must be from 0 to below 1, not {self.min_score}.")

    def background_rows(self, names: Sequence[str]) -> set[int]:
        rows = {find_class(name, names) for name in self.background}
        if len(rows) == len(names):
            raise UsageError("Every class is a background class, so every frame would be unknown. Name a real one.")
        return rows

    def check_wordless(self, names: Sequence[str]) -> None:
        """`names` are the classes that have no prompts."""
        if names and "wordless" not in Method(self.method).slots:
            raise UsageError(
                f"The class {names[0]!r} has no prompts, and the method {self.method} needs words for every class. "
                f"Give it a prompt, or use {DEFAULT_METHOD}, the default."
            )


class Learner:
    """`classes` has each name with a digest of its prompts, and `text` (classes, width) their prototypes.

    A class that has no words has a row of zeros there.
    A method that raises has changed nothing. Use a learner from one thread.
    """

    def __init__(self, classes: Mapping[str, str], text: Any, feed: Feed, policy: Policy) -> None:
        self.feed, self.policy = feed, policy
        self.freeze = False
        self.examples: tuple[Example, ...] = ()
        self.frames_learned = 0  # by this object, whatever its checkpoint had seen
        self.revision = 0  # rises with each edit, after which earlier answers may no longer hold
        self._taught_after: dict[tuple[str, str], int]  # for each new example, the frames learned before it
        self._start(classes, text)

    @classmethod
    def from_checkpoint(cls, stored: Checkpoint, path: Path) -> "Learner":
        """On the CPU and with no model, which is enough to forget and reset."""
        if stored.method not in METHODS:
            raise BpreError(f"{path} was learned with the method {stored.method}, which this bpre lacks. Upgrade bpre.")
        feed = Feed(stored.backbone, stored.weights, stored.tensor("logit_scale")[()])
        learner = cls(stored.classes, stored.tensor("text"), feed, Policy(stored.method))
        learner.resume(stored, path)
        return learner

    def classify(self, embeddings: Any = None, blank: Colour | None = None, learn: bool = True) -> Result:
        """Answer one frame, and learn from it. With no `embeddings`, those in the feed's tensor count.

        `blank` is the colour of a frame that shows nothing else. Without `learn`, the frame is no part of the stream.
        """
        if blank and self.policy.detect_blank:
            return self._classify_blank(embeddings, blank)
        learn = learn and not self.freeze
        answer = self.adapter.step(embeddings, (lambda answer: not self._is_unknown(answer)) if learn else False)
        unknown = self._is_unknown(answer)
        self.frames_learned += learn and not unknown
        return self._result(answer, unknown)

    def on_cpu(self) -> "Learner":
        """Another with the same classes and policy and a fresh state, which any one thread may use."""
        return Learner(self.classes, self.text, replace(self.feed, backend=CPU, embeddings=None), self.policy)

    def examples_to_teach(self, examples: Sequence[Example]) -> int:
        """How many `set_examples` would teach: only the new ones if it just adds some, and otherwise all."""
        return len(examples) - len(self.examples) if self._only_adds(examples) else len(examples)

    def set_examples(self, examples: Iterable[Example], taught: "Learner | None" = None) -> None:
        """Be taught these examples and no others, in this order. Their labels are spelled as in `names`.

        `taught` is a learner from `on_cpu` that has them already, and spares this one the time.
        """
        wanted, known = tuple(examples), len(self.examples)
        before, after = _labelled_ids(self.examples), _labelled_ids(wanted)
        gone, only_adds = _taken_back(self.examples, wanted), self._only_adds(wanted)
        with self.edit():
            self.examples = wanted
            if taught:
                for name in self.adapter.method.written_by("teach"):
                    self.adapter.write(name, taught.adapter.read(name))
            elif only_adds:
                self._teach(wanted[known:])
            else:
                self._teach_again()
            # Frames that were labelled under a wrong example would go on spreading its mistake.
            if any(self._taught_after.get(example) != self.frames_learned for example in gone):
                self.adapter.restart(self.adapter.method.led_by_examples())
            if gone == set(before) - set(after):  # or some that seem new have led frames already, in another form
                self._taught_after = self._taught_after | dict.fromkeys(set(after) - set(before), self.frames_learned)

    def forget(self, ids: Collection[str]) -> None:
        if unknown := set(ids) - {example.id for example in self.examples}:
            raise UsageError(f"There is no example {min(map(str, unknown))!r}. It may have been forgotten already.")
        self.set_examples(example for example in self.examples if example.id not in ids)

    def set_classes(self, classes: Mapping[str, str], text: Any) -> None:
        """Classes are matched by name. Those that stay keep what they have learned."""
        with self.edit():
            self._start(classes, text, self.checkpoint())

    def reset(self, labels: Collection[str] = ()) -> None:
        """Forget what these classes have learned and been taught, or with none, everything."""
        dropped = {self.names[find_class(label, self.names)] for label in labels}
        with self.edit():
            self._start(self.classes, self.text, self.checkpoint() if dropped else None, dropped)

    def check_fits(self, stored: Checkpoint, path: Path) -> None:
        stored.check_fits(path, self.feed.weights, self.feed.backbone, self.policy.method, self.classes)
        if stored.state_version != self.adapter.method.state_version:
            raise BpreError(f"{path} is from a newer bpre, in which {stored.method} has changed. Upgrade bpre.")
        if not _is_consistent(stored, self.adapter.method, self.adapter.embeddings.shape[1]):
            raise BpreError(f"{path} is damaged: its parts do not fit each other. It was left untouched.")

    def resume(self, stored: Checkpoint, path: Path) -> None:
        """Go on from a checkpoint that was read from `path`. Its settings apply where none were chosen."""
        self.check_fits(stored, path)
        settings = {**stored.settings, **(self.policy.settings or {})}
        for size in self.adapter.method.sizes:
            if settings[size] != stored.settings[size]:
                raise BpreError(
                    f"{path} was learned with {size}={stored.settings[size]}, which cannot change. "
                    "Leave that setting out, or name another file."
                )
        with self.edit():
            self.policy = replace(self.policy, settings=settings)
            self._start(self.classes, self.text, stored)

    def checkpoint(self) -> Checkpoint:
        """A copy of all that has been learned, on the host."""
        adapter, method = self.adapter, self.adapter.method
        tensors = {name: (slot.dtype, adapter.read(name)) for name, slot in method.slots.items()}
        merged = any(example.merged for example in self.examples)
        return Checkpoint(
            backbone=self.feed.backbone,
            weights=self.feed.weights,
            method=method.name,
            state_version=method.state_version,
            settings={name: adapter.settings[name] for name in (*method.sizes, *(self.policy.settings or ()))},
            classes=dict(self.classes),
            state={
                name: StoredTensor(kind, view.shape or (), view.tobytes()) for name, (kind, view) in tensors.items()
            },
            examples=self.examples,
            inherited=self._inherited if merged else {},
        )

    def progress(self) -> bytes:
        """A few bytes that change whenever a frame teaches something worth saving."""
        return self.adapter.read(self.adapter.method.progress).tobytes()

    @contextmanager
    def edit(self) -> Iterator[None]:
        """If the block raises, every edit made in it is taken back. No frame may be learned from in it."""
        before = dict(vars(self))
        try:
            with self.adapter.edit():  # some edits make a new adapter, and leave this one as it was
                yield
        except BaseException:
            vars(self).update(before)
            raise
        self.revision += 1

    def _start(
        self, classes: Mapping[str, str], text: Any, learned: Checkpoint | None = None, dropped: Collection[str] = ()
    ) -> None:
        """A new adapter, filled from `learned` but for the `dropped` classes."""
        feed, policy = self.feed, self.policy
        self.classes, self.names, self.text = dict(classes), tuple(classes), text
        self._background, self._wordless = policy.background_rows(self.names), _zero_rows(text)
        policy.check_wordless([self.names[row] for row in sorted(self._wordless)])
        self.adapter: Adapter = Adapter(
            text,
            method=policy.method,
            settings=policy.settings,
            views=feed.embeddings.shape[0] if feed.embeddings else 1,
            logit_scale=feed.logit_scale,
            background=self._background,
            backend=feed.backend,
            embeddings=feed.embeddings,
        )
        self.examples = ()
        self._inherited = learned.inherited if learned else {}
        self._taught_after = {}
        if not learned:
            return
        kept = {class_key(name): name for name in self.names if name not in dropped}
        self.examples = tuple(
            replace(example, label=kept[key])
            for example in learned.examples
            if (key := class_key(example.label)) in kept
        )
        unchanged = list(learned.classes.items()) == list(self.classes.items())
        same_settings = self.adapter.settings == self.adapter.method.resolve(learned.settings)
        as_taught = unchanged and same_settings and not dropped and not learned.taught_is_stale
        names = self.adapter.method.written_by("step") + self.adapter.method.written_by("teach") * as_taught
        self._fill({name: learned.state[name] for name in names}, learned.classes, kept.values())
        if not as_taught:
            self._teach_again()

    def _fill(self, tensors: Mapping[str, StoredTensor], classes: Mapping[str, str], wanted: Iterable[str]) -> None:
        """Write tensors whose rows are those of `classes`. Of a tensor with such rows, only the `wanted` are taken.

        A class whose prompts have changed keeps only what is not made of them.
        """
        stored = {class_key(name): (row, digest) for row, (name, digest) in enumerate(classes.items())}
        rows = {name: row for row, name in enumerate(self.names)}
        moves = [(name, *stored[class_key(name)]) for name in wanted if class_key(name) in stored]
        for key, tensor in tensors.items():
            slot, data = self.adapter.method.slots[key], bytearray(tensor.data)
            if slot.by_class:
                data, size = bytearray(self.adapter.read(key)), len(data) // len(classes)
                for name, old_row, digest in moves:
                    if not slot.from_text or digest == self.classes[name]:
                        start, old_start = rows[name] * size, old_row * size
                        data[start : start + size] = tensor.data[old_start : old_start + size]
            self.adapter.write(key, data)

    def _only_adds(self, examples: Sequence[Example]) -> bool:
        return _labelled_ids(examples[: len(self.examples)]) == _labelled_ids(self.examples)

    def _teach_again(self) -> None:
        self.adapter.restart(self.adapter.method.written_by("teach"))
        if any(example.merged for example in self.examples):
            for name, tensor in self._inherited.items():
                self.adapter.write(name, tensor.data)
        self._teach(self.examples)

    def _teach(self, examples: Iterable[Example]) -> None:
        rows, views = {name: row for row, name in enumerate(self.names)}, self.adapter.embeddings.shape[0]
        for example in examples:
            self.adapter.teach(rows[example.label], example.embedding * views, example.images)

    def _classify_blank(self, embeddings: Any, colour: Colour) -> Result:
        """It is never learned from: a night of black frames would crowd out the scene."""
        answer = self.adapter.step(embeddings, learn=False)
        if not (labels := taught_labels(self.examples, colour, self.adapter.embeddings.read())):
            return self._result(answer, unknown=True, blank=True)
        answer = _among(answer, self.adapter.logits(), map(self.names.index, labels))
        return self._result(answer, self._is_unknown(answer), blank=True)

    def _result(self, answer: Answer, unknown: bool, blank: bool = False) -> Result:
        top = tuple((self.names[index], score) for index, score in zip(answer.classes, answer.scores, strict=True))
        zero_shot = UNKNOWN if answer.zero_shot in self._wordless else self.names[answer.zero_shot]
        return Result(UNKNOWN if unknown else top[0][0], top[0][1], top, zero_shot, answer.reward, unknown, blank)

    def _is_unknown(self, answer: Answer) -> bool:
        best = answer.classes[0]
        is_undefined = best in self._wordless and all(example.label != self.names[best] for example in self.examples)
        return is_undefined or best in self._background or answer.scores[0] < self.policy.min_score


def _zero_rows(text: Any) -> set[int]:
    rows = memoryview(text)
    return {row for row in range(len(rows)) if not any(rows[row : row + 1].tobytes())}


def _among(answer: Answer, logits: memoryview, rows: Iterable[int]) -> Answer:
    """The answer as it would be if these were the only classes."""
    ranked = sorted(rows, key=lambda row: (-logits[row], row))
    odds = [math.exp(logits[row] - logits[ranked[0]]) for row in ranked]
    top = tuple(ranked[: len(answer.classes)])
    return replace(answer, classes=top, scores=tuple(each / sum(odds) for each in odds[: len(top)]))


def _is_consistent(stored: Checkpoint, method: Method, width: int) -> bool:
    """Whether its tensors and examples are those that the method has for its classes and settings."""

    def fit(tensors: Mapping[str, StoredTensor], names: Iterable[str]) -> bool:
        sizes = {**stored.settings, "classes": len(stored.classes), "width": width}
        expected = {name: (method.slots[name].dtype, method.slots[name].shape(sizes)) for name in names}
        return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()} == expected

    return (
        all(math.isfinite(stored.settings.get(size, math.nan)) for size in method.sizes)
        and fit(stored.state, method.slots)
        and fit(stored.inherited, set(stored.inherited) & set(method.written_by("teach")))
        and all(len(example.embedding) == 4 * width for example in stored.examples)
    )


def _taken_back(before: Sequence[Example], after: Sequence[Example]) -> set[tuple[str, str]]:
    """The id and label of each example that has gone, and not just taken another form."""
    return set(_labelled_ids(not_replaced(before, after))) - set(_labelled_ids(after))


def _labelled_ids(examples: Iterable[Example]) -> list[tuple[str, str]]:
    """All that teaching takes from the records: where they came from does not matter to it."""
    return [(example.id, example.label) for example in examples]
