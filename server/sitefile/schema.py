"""Each key of the site file, with its type, its default and its meaning. The API takes and describes the same keys."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from bpre.runtime.classes.wording import YAML_NOTHING

VERSION = 1
MOST_CAMERAS = 64
MOST_REGIONS = 32  # of one camera
DAY = 86400


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _split_numbers(value: Any) -> Any:
    """As `--region` takes them."""
    return value.split(",") if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_as_list)]
Box = Annotated[list[float], BeforeValidator(_split_numbers)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, given: Any) -> Any:
        """A key with no value is as if it were left out."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if not (key in cls.model_fields and is_empty(value))}
        return {} if is_empty(given) else given


def is_empty(value: Any) -> bool:
    return value is None or value in YAML_NOTHING


class RegionSection(Section):
    """A part of a camera's view, with its own classes."""

    classes: Any = Field(
        default=None, examples=[["clear sky", "rain"], {"open": {"prompts": ["an open gate"]}, "other": None}]
    )
    """Names, or a mapping from each label to its prompts or descriptions. In the site file, also a class file."""
    box: Box | None = Field(default=None, examples=[[0.5, 0, 0.5, 1]])
    """x, y, width and height, as fractions of the frame. The default is all of it."""
    hold: float | None = Field(default=None, ge=0, le=DAY)
    """Seconds for which a new label must last. The default is 2, or 0 for posted frames and folders."""
    fit: Literal["stretch", "pad", "crop"] = "stretch"
    """How the region is made square."""
    background: Texts = []
    """Classes that mean "none of these", and give unknown."""
    min_score: float = Field(default=0, ge=0, lt=1)
    """Answer unknown below this score."""
    detect_blank: bool = True
    """Take a black, white or blocked view for none of the classes."""
    freeze: bool = False
    """Learn from examples alone, and not from the frames."""
    every_frame: bool = False
    """Encode each frame, even if nothing has changed."""
    templates: Texts = []
    """Prompts such as "a photo of a {}.", in place of the model's own."""
    settings: dict[str, float] = {}
    """Settings of the method, which `bpre methods` lists."""


class CameraSection(Section):
    """A source of frames."""

    source: str | None = Field(default=None, repr=False, examples=["rtsp://admin:password@192.0.2.10/stream2"])
    """An address or a webcam. In the site file, also a video, a folder or a pipe. With none, frames are posted."""
    fps: float | None = Field(default=None, ge=0.001, le=1000)
    """At most this many frames a second. The default is 2, or no limit for posted frames and folders."""
    timeout: float | None = Field(default=None, gt=0, le=DAY)
    """Seconds without a frame after which it is down. The default is 10, or never for posted frames and folders."""
    trust: Texts = []
    """Fingerprints of the camera's own certificate. In the site file, also PEM files."""
    raw: str | None = Field(default=None, pattern=r"^[0-9]{1,9}[xX][0-9]{1,9}$", examples=["1280x720"])
    """The source is a pipe of rgb24 frames of this size."""
    regions: dict[str, RegionSection] = Field(default={}, max_length=MOST_REGIONS)
    """By name."""


class HttpSection(Section):
    host: str = "127.0.0.1"
    port: Port = 8750
    certificate: str | None = None
    key: str | None = None


class MqttSection(Section):
    host: str
    port: Port | None = None
    username: str | None = None
    password: SecretStr | None = None
    tls: bool | None = None
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None
    prefix: str | None = None
    discovery: bool = True
    discovery_prefix: str = "homeassistant"
    commands: bool = True


class WebhookSection(Section):
    url: SecretStr
    headers: dict[str, SecretStr] = {}
    ca: str | None = None


def _url_alone(value: Any) -> Any:
    return {"url": value} if isinstance(value, str) else value


class HistorySection(Section):
    days: float = Field(default=30, gt=0)
    megabytes: float = Field(default=200, ge=2, le=1e6)
    frames: int = Field(default=1000, ge=0, le=10_000)


class SiteSection(Section):
    version: int = Field(default=VERSION, ge=1)
    model: str | None = None
    device: str = "auto"
    precision: Literal["fp32", "fp16", "int8"] | None = None
    data: str = "bpre-data"
    save_every: float | None = Field(default=None, ge=1)
    http: HttpSection = HttpSection()
    mqtt: MqttSection | None = None
    webhook: Annotated[WebhookSection, BeforeValidator(_url_alone)] | None = None
    history: HistorySection = HistorySection()
    cameras: dict[str, CameraSection] = Field(default={}, max_length=MOST_CAMERAS)
