"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from bpre.runtime.errors import UsageError
from bpre.runtime.learning.method import METHODS
from bpre.runtime.model.bundle import DEFAULT_MODEL

MODEL_HELP = f"A bundle's folder, or an exported backbone's name. The default is {DEFAULT_MODEL}, or what is exported."


def _given_or_chosen(context: Context, model: str) -> str:
    from bpre.runtime.model_choice import default_model

    source = context.get_parameter_source("model")
    return default_model() if source and source.name == "DEFAULT" else model


ModelName = Annotated[
    str, Option("--model", metavar="DIR", help=MODEL_HELP, show_default=False, callback=_given_or_chosen)
]
ClassNames = Annotated[
    list[str] | None,
    Option("--classes", metavar="FILE|a,b,c", help="Class names: with commas, or in a file. May be repeated."),
]
MethodName = Annotated[str, Option("--method", metavar="M", help=f"One of {', '.join(METHODS)}.")]
DeviceName = Annotated[str, Option("--device", metavar="auto|cpu|cuda|tensorrt", help="auto takes the best live one.")]
Precision = Annotated[
    str | None,
    Option("--precision", metavar="fp32|fp16|int8", help="The default is the fastest that passes the probes here."),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the method; `bpre methods` lists them.")
]
Templates = Annotated[
    list[str] | None, Option("--template", metavar="TEXT", help='A prompt such as "a photo of a {}."; may be repeated.')
]
Descriptions = Annotated[
    list[Path] | None,
    Option("--descriptions", metavar="FILE", help="More sentences for each class, such as CuPL's JSON."),
]
DetectBlank = Annotated[
    bool,
    Option("--detect-blank/--no-detect-blank", help="Take a black, white or blocked view for none of the classes."),
]
ExampleFolders = Annotated[
    list[Path] | None, Option("--examples", metavar="DIR", help="Teach first, from a folder of class folders.")
]
Background = Annotated[
    list[str] | None, Option("--background", metavar="a,b", help='Classes that mean "none of these", and give unknown.')
]
MinScore = Annotated[float, Option("--min-score", metavar="P", help="Answer unknown below this score.")]
Freeze = Annotated[bool, Option("--freeze", help="Answer without learning.")]
Fps = Annotated[float | None, Option("--fps", metavar="N", help="At most N frames a second from each source.")]
EveryFrame = Annotated[
    bool, Option("--every-frame", help="Encode each frame of a camera or video, even if nothing has changed.")
]
SkipStill = Annotated[
    float | None,
    Option(
        "--skip-still",
        metavar="PERCENT",
        help="Repeat the last answer until a spot changes this much, in photos too. Try 3.",
    ),
]
ViewCount = Annotated[int, Option("--views", metavar="N", help="The plain view and N-1 random crops, as in the paper.")]
Seed = Annotated[int, Option("--seed", help="Seeds whatever is random.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]


def only(paths: list[Path] | None, option: str) -> Path | None:
    """For an option whose earlier value would otherwise be dropped without a word."""
    if paths and len(set(paths)) > 1:
        raise UsageError(f"{option} takes one path, and was given {len(paths)}. Join them into one.")
    return paths[0] if paths else None


def parse_region(text: str) -> tuple[float, float, float, float]:
    try:
        x, y, width, height = map(float, text.split(","))
    except ValueError:
        raise UsageError(f"--region takes X,Y,WIDTH,HEIGHT, such as 0.5,0,0.5,1, not {text!r}.") from None
    return x, y, width, height


def parse_settings(pairs: list[str] | None) -> dict[str, float]:
    settings = {}
    for pair in pairs or ():
        name, _, value = pair.partition("=")
        try:
            settings[name.strip().replace("-", "_")] = float(value)
        except ValueError:
            raise UsageError(f"--set takes NAME=NUMBER, such as queue=5, not {pair!r}.") from None
    return settings
