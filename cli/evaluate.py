"""`bpre eval`: does it work on this camera, and with which words? And on data sets, does it match the paper?"""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from bpre.cli import options
from bpre.runtime.backends.libraries import onnxruntime
from bpre.runtime.errors import UsageError
from bpre.runtime.learning.method import DEFAULT_METHOD, METHODS, TPT

ORDER_HELP = (
    "random (the default: a seeded shuffle), stored (the input's own), shuffled, longtail, few, idle, sorted, bursts, "
    "small or repeats. Several with commas, or all."
)
METHOD_HELP = (
    f"{DEFAULT_METHOD} (the default), {', '.join(METHODS[1:])}. For a data set, several with commas, or all; "
    f"and {TPT}, which needs PyTorch and is not part of all."
)
DATA_HELP = (
    "Footage: a table with the columns file and label, a video, or a region's export (.zip). "
    "Or a data set: a folder of class folders, a CoOp split file or an .npz."
)
WORDS_HELP = 'Other words to compare: "open=an open gate,closed=a shut gate", a class file, or a template with {}.'
REGION_HELP = "Look at this part alone, or with NAME= in one camera. Repeat it to compare."
FIT_HELP = "How the frame is made square. The default is stretch, and with a preset crop. Repeat it to compare."
MODEL_HELP = f"{options.MODEL_HELP} A preset's is vit-b16. Repeat it to compare."
CORRECTIONS_HELP = "Also show the gain from up to N corrections a camera. The default is 5 for each class."
RECIPE_HELP = "For the method bpre: the preset's settings, the released ones, or those in the paper's text."

# The parameters that only one kind of DATA takes
FOR_FOOTAGE = (
    "labels", "words", "corrections", "state", "examples", "background", "min_score", "freeze", "events", "fps",
    "every_frame", "skip_still",
)  # fmt: skip
FOR_DATA_SETS = ("order", "seeds", "shots", "sweep", "preset", "settings", "text", "logits")


def evaluate(
    context: Context,
    data: Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)],
    labels: Annotated[Path | None, Option(metavar="FILE.csv", help="A video's labels: start, end and label.")] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="FILE|a,b,c", help="A class list with every label. The default is the labels.")
    ] = None,
    words: Annotated[list[str] | None, Option(metavar="LABEL=WORDS,...", help=WORDS_HELP)] = None,
    region: Annotated[list[str] | None, Option(metavar="[NAME=]X,Y,W,H", help=REGION_HELP)] = None,
    fit: Annotated[list[str] | None, Option(metavar="stretch|pad|crop", help=FIT_HELP)] = None,
    model: Annotated[list[str] | None, Option(metavar="DIR", help=MODEL_HELP)] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page of plots and thumbnails.")] = None,
    as_json: options.Json = False,
    answers: Annotated[Path | None, Option(metavar="FILE.jsonl", help="Write each frame's answer and truth.")] = None,
    corrections: Annotated[int | None, Option(min=0, metavar="N", help=CORRECTIONS_HELP)] = None,
    images: Annotated[Path | None, Option(metavar="DIR", help="Where the paths in DATA start.")] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Start from this checkpoint, and never write it.")
    ] = None,
    examples: options.ExampleFolders = None,
    background: options.Background = None,
    min_score: options.MinScore = 0.0,
    detect_blank: options.DetectBlank = True,
    freeze: options.Freeze = False,
    events: Annotated[int | None, Option(metavar="N", help="A new label counts once it has held for N frames.")] = None,
    fps: options.Fps = None,
    every_frame: options.EveryFrame = False,
    skip_still: options.SkipStill = None,
    templates: options.Templates = None,
    descriptions: options.Descriptions = None,
    method: Annotated[list[str] | None, Option(metavar="M", help=METHOD_HELP)] = None,
    set_: options.Set = None,
    views: Annotated[int | None, Option(min=1, metavar="N", help="The plain view and N-1 random crops.")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="The first stream's seed, and that of the crops.")] = 0,
    device: options.DeviceName = "auto",
    precision: options.Precision = None,
    order: Annotated[list[str] | None, Option(metavar="O", help=f"For a data set: {ORDER_HELP}")] = None,
    seeds: Annotated[int, Option(min=1, max=1000, metavar="N", help="How many streams of each order.")] = 1,
    shots: Annotated[int, Option(min=0, metavar="K", help="Teach with each class's first K frames of a data set.")] = 0,
    sweep: Annotated[list[str] | None, Option(metavar="NAME=A,B", help="Try each value; several make a grid.")] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="One of the paper's data sets, such as ucf101.")] = None,
    settings: Annotated[str, Option(metavar="preset|released|paper", help=RECIPE_HELP)] = "preset",
    text: Annotated[str | None, Option(metavar="KEY", help="An .npz's text prototypes, such as text_cupl.")] = None,
    logits: Annotated[Path | None, Option(metavar="FILE.npy", help="Of a data set's first run, in its order.")] = None,
) -> None:
    """Measure the answers on your own labelled footage, and find the best words. Or compare methods on a data set."""
    onnxruntime()  # first, as NumPy comes with it
    from bpre.cli.evaluation.asked import Asked
    from bpre.cli.evaluation.command import evaluate_data_set
    from bpre.cli.evaluation.trials import choose
    from bpre.cli.footage.command import evaluate_footage
    from bpre.cli.running.choices import background_names
    from bpre.runtime.routine import Routine
    from bpre.runtime.sources.base import Reading

    _check_paths(data, labels, images, [path for path in (logits, answers, report) if path])
    methods = choose(method or [DEFAULT_METHOD], METHODS, "method", by_name=[TPT])
    command = evaluate_footage if _is_footage(context, data, len(methods)) else evaluate_data_set
    asked = Asked(
        data=data,
        labels=labels,
        images=images,
        classes=classes or [],
        words=words or [],
        models=list(dict.fromkeys(model or [])),
        regions=region or [],
        fits=fit or [],
        templates=templates or [],
        descriptions=options.only(descriptions, "--descriptions"),
        background=background_names(background),
        methods=methods,
        settings=options.parse_settings(set_),
        min_score=min_score,
        detect_blank=detect_blank,
        freeze=freeze,
        device=device,
        precision=precision,
        views=views,
        seed=seed,
        corrections=corrections,
        routine=Routine(state, None, options.only(examples, "--examples"), events, skip_still, every_frame),
        reading=Reading(fps),
        orders=order or [],
        seeds=seeds,
        shots=shots,
        sweeps=sweep or [],
        preset=preset,
        recipe=settings,
        text=text,
        as_json=as_json,
        answers=answers,
        logits=logits,
        report=report,
    )
    command(asked)


def _is_footage(context: Context, data: Path, methods: int) -> bool:
    """A folder of class folders can be either, and its options decide."""
    given = {
        each.name: each.opts[0]
        for each in context.command.params
        if (source := context.get_parameter_source(each.name or "")) and source.name != "DEFAULT"
    }
    if list(context.params["order"] or ()) == ["stored"] and not data.is_dir():  # as footage always is
        del given["order"]
    for_footage = [given[name] for name in FOR_FOOTAGE if name in given]
    for_footage += [
        f"a second --{name}" for name in ("model", "region", "fit") if len(set(context.params[name] or ())) > 1
    ]
    for_sets = [given[name] for name in FOR_DATA_SETS if name in given] + ["a second --method"] * (methods > 1)
    if data.suffix.lower() in (".npz", ".json") or (context.params["preset"] and data.suffix.lower() == ".txt"):
        if for_footage:
            raise UsageError(
                f"{data} is a data set, and {for_footage[0]} is for footage: a table, a video or an export."
            )
        return False
    if data.is_dir() and not for_footage:
        return False
    if for_sets:
        cause = f"cannot go with {for_footage[0]}" if data.is_dir() else f"{data} is footage"
        raise UsageError(f"Leave out {for_sets[0]}: it is for data sets, and {cause}.")
    return True


def _check_paths(data: Path, labels: Path | None, images: Path | None, outputs: list[Path]) -> None:
    """Before the work, which may take hours."""
    if not data.exists():
        raise UsageError(f"There is no {data}. {DATA_HELP}")
    if labels and (not labels.is_file() or labels.resolve() in map(Path.resolve, outputs)):
        raise UsageError(f"--labels takes a table that exists, and that is not written to. {labels} is none.")
    if images and not images.is_dir():
        raise UsageError(f"There is no folder {images}. Give --images the folder in which DATA's paths start.")
    if len({path.resolve() for path in (data, *outputs)}) <= len(outputs):
        raise UsageError("DATA, --logits, --answers and --report must each be a different file.")
    for path in outputs:
        if path.exists() and not path.is_file():
            raise UsageError(f"Cannot write {path}: it is not a plain file. Name one.")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise UsageError(f"Cannot write {path}: {path.parent} is not a folder that you can write to.")
