"""The classifier: images in, labels out, learning as it goes."""

import copy
import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bpre.runtime.classes import ClassSpec, find_class, read_classes, split_names
from bpre.runtime.errors import BpreError, FrameError, UsageError
from bpre.runtime.imaging.framing import WHOLE, Framing, fit_image
from bpre.runtime.imaging.pictures import ImageLike, read_image
from bpre.runtime.imaging.views import check_views, pack
from bpre.runtime.learning.adapter import Adapter, Answer
from bpre.runtime.learning.checkpoint import Checkpoint, locked, snapshot
from bpre.runtime.learning.method import DEFAULT_METHOD, Method
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import ImageEncoder, backends_for
from bpre.runtime.model.prototypes import text_prototypes
from bpre.runtime.model.views import view_cutter
from bpre.runtime.sources.files import class_folders
from bpre.runtime.sources.prefetch import prefetch

log = logging.getLogger(__name__)

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Result:
    label: str  # "unknown" if a background class won, or the score is under the floor
    score: float  # the probability of the best class
    top: tuple[tuple[str, float], ...]  # up to five classes and their scores, best first
    zero_shot_label: str  # what CLIP says without adaptation
    reward: float  # how much the method thinks the frame is worth keeping
    unknown: bool


@dataclass(frozen=True)
class Prepared:
    """A frame that is ready for the device."""

    pixels: bytes  # size, size, 3: the plain view
    upload: bytes  # the same, or for several views what they are cut from
    embeddings: memoryview | None = None  # if it has been through the encoder too


class Classifier:
    """Classifies one stream of images. Only `prepare` may be called from several threads at once.

    `model` is a bundle's folder or a backbone's name. `classes` is a list of names, a class file, or a mapping from
    each name to its descriptions or its ready prototype. A frame that goes to a `background` class, or scores under
    `min_score`, is unknown and teaches nothing. With `freeze`, no frame does.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        classes: ClassSpec,
        *,
        method: str = DEFAULT_METHOD,
        device: str = "auto",
        precision: str | None = None,
        settings: Mapping[str, float] | None = None,
        templates: Sequence[str] | None = None,
        background: Sequence[str] | str = (),
        min_score: float = 0.0,
        views: int = 1,
        seed: int = 0,
        freeze: bool = False,
        framing: Framing = WHOLE,
    ) -> None:
        self.method, self._settings = Method(method), dict(settings or {})
        self.method.resolve(self._settings)
        check_views(views)
        if not 0 <= min_score < 1:
            raise UsageError(f"The lowest score must be from 0 to below 1, not {min_score}.")
        self.min_score, self.views, self.seed, self.freeze, self.framing = min_score, views, seed, freeze, framing
        self._templates = templates
        self._background_names = split_names(background) if isinstance(background, str) else list(background)
        self.classes = read_classes(classes, templates, background=self._background_names)
        if {find_class(name, self.names) for name in self._background_names} == set(range(len(self.names))):
            raise UsageError("Every class is a background class, so every frame would be unknown. Name a real one.")
        self.bundle = Bundle.open(model)
        chosen = backends_for(self.bundle, device, precision)
        self._text = text_prototypes(self.bundle, self.classes, chosen)  # first: one encoder in memory at a time
        self.encoder = ImageEncoder(self.bundle, *chosen, batch=views, precision=precision)
        self.device = self.encoder.backend
        self._upload = self.encoder.pixels.write if views == 1 else view_cutter(self.device, self.encoder.pixels)
        self.notes: dict[str, str] = {}  # kept in checkpoints, for the caller
        self._start()

    @property
    def names(self) -> tuple[str, ...]:
        return self.classes.names

    def classify(self, image: ImageLike | Prepared, *, bgr: bool = False) -> Result:
        """Answer one frame, and learn from it. One that cannot be read raises FrameError and changes nothing."""
        self._encode(image, bgr)
        answer = self.adapter.step(learn=False if self.freeze else lambda answer: not self._is_unknown(answer))
        unknown = self._is_unknown(answer)
        top = tuple((self.names[index], score) for index, score in zip(answer.classes, answer.scores, strict=True))
        label = UNKNOWN if unknown else top[0][0]
        return Result(label, top[0][1], top, self.names[answer.zero_shot], answer.reward, unknown)

    def prepare(self, image: ImageLike | Prepared, *, bgr: bool = False, encode: bool = False) -> Prepared:
        """Decode and resize, which other threads can do while the last frame is classified.

        With `encode`, a CPU also runs the encoder, on this thread alone. A frame for each core is quicker in sum than
        all cores on each frame, though every frame takes longer.
        """
        if isinstance(image, Prepared):
            return image
        size = self.bundle.image_size
        fine = self.bundle.backbone.startswith("rn")  # a ResNet minds reduced decoding more than a ViT does
        whole = read_image(
            image, size if self.views == 1 else 2 * size, self.framing, bgr=bgr, headroom=2.0 if fine else 1.5
        )
        plain = fit_image(whole, size, self.framing, (123, 117, 104))
        pixels = plain.tobytes()
        if self.views > 1:
            return Prepared(pixels, pack(whole, plain, self.views, self.seed))
        return Prepared(
            pixels,
            pixels,
            self.encoder.embed_on_one_core(pixels) if encode and self.device.runs_on_any_thread else None,
        )

    def embed(self, image: ImageLike | Prepared, *, bgr: bool = False) -> memoryview:
        """CLIP's unit embeddings of the image, float32 (views, width). Nothing is learned."""
        self._encode(image, bgr)
        return self.encoder.embeddings.read()

    def teach(self, image: ImageLike | Prepared, label: str, *, bgr: bool = False) -> None:
        """Learn from a labelled example. One that the class already has counts once."""
        self.method.check_teachable()
        index, prepared = find_class(label, self.names), self.prepare(image, bgr=bgr)
        digest = hashlib.sha256(prepared.pixels).hexdigest()[:16]
        if digest not in (known := self._examples.setdefault(self.names[index], [])):
            self._encode(prepared)
            self.adapter.teach(index)
            known.append(digest)

    def teach_folder(self, folder: str | os.PathLike[str]) -> None:
        """Teach with a folder of class folders, for all classes or some. Unreadable images are reported and skipped."""
        folders = class_folders(folder)
        labels = {name: self.names[find_class(name, self.names)] for name in folders}  # before any work is done
        examples = [(file, labels[name]) for name, files in folders.items() for file in files]
        taught = 0
        for (file, label), prepared in prefetch(lambda example: self.prepare(example[0]), examples):
            if isinstance(prepared, FrameError):
                log.warning("Skipped the example %s: %s", file, prepared)
            else:
                self.teach(prepared, label)
                taught += 1
        if not taught:
            raise BpreError(f"None of the examples in {folder} could be read.")
        log.info("Taught with %d examples of %d classes", taught, len(folders))

    def set_classes(self, classes: ClassSpec) -> None:
        """Add, remove, reorder or describe classes. Those that stay keep what they have learned."""
        edited = read_classes(classes, self._templates, background=self._background_names)
        text, learned = text_prototypes(self.bundle, edited, [self.device]), self.checkpoint()
        self.classes, self._text = edited, text
        self._start(learned)

    def reset(self, label: str | None = None) -> None:
        """Forget what one class has learned, or everything."""
        if label is None:
            self._start()
        else:
            self._start(self.checkpoint(), [self.names[find_class(label, self.names)]])

    def fork(self) -> "Classifier":
        """A classifier for another camera, on the same thread: the same encoder and classes, and a fresh state."""
        other = copy.copy(self)
        other.notes = {}
        other.reset()
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, atomically. A file there that this classifier could not load is left untouched."""
        file, checkpoint = Path(path).expanduser().resolve(), self.checkpoint()
        with locked(file):
            if old := Checkpoint.read(file) if file.exists() else None:
                old.check_fits(file, checkpoint)
            checkpoint.replace(file, old)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Go on from a checkpoint, matching classes by name. Its settings apply where none were given."""
        file = Path(path).expanduser()
        self.resume(Checkpoint.read(file), file)

    def resume(self, stored: Checkpoint, file: Path) -> None:
        """As `load`, for a checkpoint that has already been read from `file`."""
        stored.check_fits(file, self.checkpoint())
        settings = stored.settings | self._settings
        for size in self.method.sizes:
            if settings[size] != stored.settings[size]:
                raise BpreError(
                    f"{file} was learned with {size}={stored.settings[size]}, which cannot change. "
                    "Leave that setting out, or name another file."
                )
        self._settings, self.notes = settings, dict(stored.notes)
        self._start(stored)

    def checkpoint(self) -> Checkpoint:
        """A copy of all that has been learned, on the host."""
        return Checkpoint(
            backbone=self.bundle.backbone,
            weights=self.bundle.weights,
            width=self.bundle.width,
            method=self.method.name,
            settings={name: self.adapter.settings[name] for name in (*self.method.sizes, *self._settings)},
            classes=self.classes.recipes(),
            examples=copy.deepcopy(self._examples),
            notes=dict(self.notes),
            state=snapshot(self.adapter),
        )

    def _start(self, learned: Checkpoint | None = None, forget: Sequence[str] = ()) -> None:
        adapter = Adapter(
            self._text,
            method=self.method.name,
            settings=self._settings,
            views=self.views,
            backend=self.device,
            embeddings=self.encoder.embeddings,
        )
        self._examples = learned.restore(adapter, self.classes.recipes(), forget) if learned else {}
        self._background = {find_class(name, self.names) for name in self._background_names}
        adapter.mark_background(self._background)
        self.adapter = adapter

    def _encode(self, image: ImageLike | Prepared, bgr: bool = False) -> None:
        prepared = self.prepare(image, bgr=bgr)
        if prepared.embeddings is None:
            self._upload(prepared.upload)
            self.encoder.run()
        else:
            self.encoder.embeddings.write(prepared.embeddings)

    def _is_unknown(self, answer: Answer) -> bool:
        return answer.classes[0] in self._background or answer.scores[0] < self.min_score
