"""`Classifier`: images in, labels out, learning as it goes."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bpre.runtime.classes import Classes, ClassSpec, read_classes, split_names
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.framing import WHOLE, Framing
from bpre.runtime.imaging.pictures import ImageLike
from bpre.runtime.imaging.views import check_views
from bpre.runtime.learning.checkpoint import Checkpoint
from bpre.runtime.learning.checkpoint_file import locked, read_checkpoint, write_checkpoint
from bpre.runtime.learning.examples import Example
from bpre.runtime.learning.learner import Learner, Policy, Result
from bpre.runtime.learning.method import DEFAULT_METHOD, Method
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.model import Model, Prepared
from bpre.runtime.pipeline.example_folder import teach_folder
from bpre.runtime.pipeline.region import Region
from bpre.runtime.pipeline.workers import on_device, on_device_until_interrupted
from bpre.runtime.sources.files import shown

PathLike = str | os.PathLike[str]


class Classifier:
    """Classifies one stream of images. Any thread may use it at any time, even while a `Stream` feeds it.

    `model` is a bundle's folder or a backbone's name, such as `default_model()` gives. `classes` is a list of names, a
    class file, or a mapping from each name to its descriptions, its own prompts or its ready prototype. A frame that
    is blank, goes to a `background` class, or scores under `min_score`, is unknown and teaches nothing. With `freeze`,
    no frame does. A `Model` that is open already keeps its own device, precision, views and seed.
    """

    def __init__(
        self,
        model: PathLike | Model,
        classes: ClassSpec,
        *,
        method: str = DEFAULT_METHOD,
        device: str = "auto",
        precision: str | None = None,
        settings: Mapping[str, float] | None = None,
        templates: Sequence[str] | None = None,
        background: Sequence[str] | str = (),
        min_score: float = 0.0,
        detect_blank: bool = True,
        views: int = 1,
        seed: int = 0,
        freeze: bool = False,
        framing: Framing = WHOLE,
    ) -> None:
        policy = Policy(method, dict(settings or {}), _names(background), min_score, detect_blank)
        check_views(views)
        self._templates = templates
        named = self._read(classes, policy)
        if lack := Method(method).lack_of_views(model.views if isinstance(model, Model) else views):
            raise UsageError(f"{lack} Or use {DEFAULT_METHOD}, the default.")
        if not isinstance(model, Model):
            model = on_device(Model, Bundle.open(model), device, precision, views, seed)
        self.model = model
        self.region = self._new_region(named, policy, framing)
        self.freeze = freeze

    @property
    def learner(self) -> Learner:
        return self.region.learner

    @property
    def names(self) -> tuple[str, ...]:
        return self.region.classes.names

    @property
    def examples(self) -> tuple[Example, ...]:
        """What it has been taught, in order. Each has an `id`, a `label`, and the `origin` that is its file, if any."""
        return on_device(lambda: self.learner.examples)

    @property
    def freeze(self) -> bool:
        return self.learner.freeze

    @freeze.setter
    def freeze(self, frozen: bool) -> None:
        on_device(setattr, self.learner, "freeze", frozen)

    @property
    def framing(self) -> Framing:
        return self.region.framing

    @framing.setter
    def framing(self, framing: Framing) -> None:
        on_device(self.region.aim, framing)

    def classify(self, image: ImageLike | Prepared, *, bgr: bool = False) -> Result:
        """Answer one frame, and learn from it. One that cannot be read raises FrameError and changes nothing."""
        return on_device(self.region.classify, self.prepare(image, bgr=bgr))

    def prepare(self, image: ImageLike | Prepared, *, bgr: bool = False, encode: bool = False) -> Prepared:
        """Decode and resize on the calling thread. With `encode`, a CPU also runs the encoder there."""
        if isinstance(image, Prepared):
            return image
        prepared = self.region.prepare(image, bgr)
        return self.model.encode_ahead(prepared) if encode else prepared

    def embed(self, image: ImageLike | Prepared, *, bgr: bool = False) -> memoryview:
        """The image's unit embeddings, float32 (views, width). Nothing is learned."""
        return on_device(self.region.embed, self.prepare(image, bgr=bgr))

    def teach(self, image: ImageLike | Prepared, label: str, *, bgr: bool = False) -> str:
        """Learn from a labelled example, and return its id. An image counts once, under the label that it got last."""
        origin = shown(os.path.abspath(image)) if isinstance(image, str | os.PathLike) else None  # noqa: PTH100
        return on_device(self.region.teach, self.prepare(image, bgr=bgr), label, origin)

    def teach_folder(self, folder: PathLike) -> None:
        """Teach with a folder of class folders, and forget what it held before and no longer does."""
        teach_folder(self.region, Path(folder).expanduser())

    def forget(self, id: str) -> None:
        """Take back the example that `teach` gave this id."""
        on_device(self.region.forget, id)

    def set_classes(self, classes: ClassSpec) -> None:
        """Add, remove, reorder or describe classes. Those that stay keep what they have learned."""
        named = self._worded(self._read(classes, self.learner.policy))
        on_device_until_interrupted(lambda check: self.region.set_classes(named, self.model.prototypes(named, check)))

    def reset(self, label: str | None = None) -> None:
        """Forget what one class has learned and been taught, or everything."""
        on_device(self.region.reset, label)

    def fork(
        self,
        classes: ClassSpec | None = None,
        *,
        framing: Framing | None = None,
        background: Sequence[str] | str | None = None,
    ) -> "Classifier":
        """A classifier for another camera or region: the same model and options, but for these, and a fresh state."""
        other, policy = copy.copy(self), self.learner.policy
        if background is not None:
            policy = replace(policy, background=_names(background))
        named = self._read(self.region.classes if classes is None else classes, policy)
        other.region = self._new_region(named, policy, framing or self.region.asked_framing)
        other.freeze = self.freeze
        return other

    def save(self, path: PathLike) -> None:
        """Write a checkpoint, atomically. A file there that this classifier could not load is left untouched."""
        file, checkpoint = Path(path).expanduser().resolve(), self.checkpoint()
        with locked(file):
            if old := read_checkpoint(file) if file.exists() else None:
                self.learner.check_fits(old, file)
            write_checkpoint(file, checkpoint, old)

    def load(self, path: PathLike) -> None:
        """Go on from a checkpoint, matching classes by name. Its settings apply where none were given."""
        file = Path(path).expanduser()
        on_device(self.region.resume, read_checkpoint(file), file)

    def checkpoint(self) -> Checkpoint:
        """A copy of all that has been learned, on the host."""
        return on_device(self.region.checkpoint)

    def _read(self, classes: ClassSpec, policy: Policy) -> Classes:
        named = read_classes(classes, self._templates, background=policy.background)
        policy.background_rows(named.names)  # a mistake is reported before any prompt is encoded
        policy.check_wordless(named.wordless)
        return named

    def _worded(self, classes: Classes) -> Classes:
        return classes.with_extra_templates(self.model.bundle.text.extra_templates)

    def _new_region(self, classes: Classes, policy: Policy, framing: Framing) -> Region:
        classes = self._worded(classes)

        def make(check: Callable[[], None]) -> Region:
            return Region(self.model, classes, self.model.prototypes(classes, check), policy, framing)

        return on_device_until_interrupted(make)


def _names(background: Sequence[str] | str) -> list[str]:
    return split_names(background) if isinstance(background, str) else list(background)
