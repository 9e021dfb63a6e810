"""What the API answers with. Nothing here can hold a password."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from bpre.server.cameras import ServedCamera
from bpre.server.regions import ServedRegion
from bpre.server.review.estimate import Share
from bpre.server.review.selection import Reason


class ApiModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ErrorReply(ApiModel):
    error: str
    """The cause, and the fix."""


class RegionReply(ApiModel):
    camera: str
    region: str
    label: str | None
    """The label that holds, which may be unknown. It is null until the first answer."""
    score: float | None
    """That of the last frame which had this label."""
    since: float | None
    """When this label began, in Unix time."""
    previous: str | None
    coming: str | None
    """A new label that has yet to last its hold."""
    blank: bool
    """The view is black, white or blocked, so the label is unknown."""
    available: bool
    """False while the camera is down, or Triton is away. The label is then the last that held."""
    frame: str | None
    """The latest frame's id."""
    classes: list[str]
    edition: int
    """It changes whenever the region's examples do."""

    @classmethod
    def of(cls, camera: ServedCamera, region: ServedRegion) -> "RegionReply":
        latest = region.latest
        return cls.model_validate(
            region.key._asdict()
            | region.tracker.state.facts()
            | {"coming": region.tracker.coming, "edition": region.region.learner.revision}
            | {"available": not camera.why_down(), "frame": latest and latest.id, "classes": region.plan.classes.names}
        )


class Guess(ApiModel):
    label: str
    score: float


class AnswerReply(ApiModel):
    """The keys of `bpre run`'s JSON line."""

    source: str
    frame: int
    time: float
    label: str
    score: float
    top: list[Guess]
    zero_shot_label: str
    reward: float
    blank: bool = False


class PostedReply(RegionReply):
    answer: AnswerReply | None
    """For this frame alone. It becomes the label once it has held."""


class ExampleReply(ApiModel):
    id: str
    """It is also its frame's id."""
    label: str
    time: float
    """When the camera saw it, or else when it was taught."""
    check: bool = False
    """Its frame was drawn at random."""
    contradicts: str | None = None
    """The id of an example that looks the same, and has another label."""


class ImportReply(ApiModel):
    taught: int
    skipped: dict[str, str]
    """Each file that could not be taught, with the cause."""


class Neighbour(ApiModel):
    id: str
    label: str
    likeness: float
    """A cosine."""


class ExplanationReply(ApiModel):
    frame: str
    time: float | None
    label: str
    blank: bool
    top: list[Guess]
    names: list[Guess]
    """What the classes' words alone say, with nothing learned."""
    nearest: list[Neighbour]


class KeptReply(ApiModel):
    id: str
    time: float
    label: str
    """The answer that it had then."""
    reason: Reason | None
    """Why it was kept, if not by chance."""


class GroupReply(ApiModel):
    label: str
    """What the region says now of most of the frames that stand for it."""
    score: float
    shown: int
    """How many of the first frames stand for the group: the most typical, and then those least like it."""
    frames: list[KeptReply]


class ClassQuality(ApiModel):
    label: str
    examples: int
    recall: Share | None


class PartOfDay(ApiModel):
    name: str
    frames: int
    """Of those that are kept."""
    examples: int


class QualityReply(ApiModel):
    recall: Share | None
    """The share of a class's frames that get its label, as a mean over the classes that have checks."""
    checks: int
    """Near-twins count once. There is no estimate from fewer than six."""
    classes: list[ClassQuality]
    times: list[PartOfDay]


class CameraReply(ApiModel):
    camera: str
    available: bool
    trouble: str | None
    """Why it is down."""
    settings: dict[str, Any]
    """Its keys in the site file, as PUT takes them. The source is shown without its secrets."""


class SiteReply(ApiModel):
    version: str
    model: str
    device: str
    mqtt_prefix: str | None
    """What its topics begin with, which is not bpre if another site has that."""
    role: str
    """What this token may do: full or read."""
    revision: str
    """Of the site file. Send it as If-Match, and an edit is refused if the file has changed since."""
    troubles: dict[str, str]
    """What is wrong now with a remote device, the site file, the disk, MQTT or the webhook."""
