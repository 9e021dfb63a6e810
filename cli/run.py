"""`bpre run`: classify files and cameras, and adapt while watching."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from bpre.cli import options
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.learning.method import DEFAULT_METHOD

if TYPE_CHECKING:
    from bpre.runtime.pipeline.reports import Report
    from bpre.runtime.stream import Stream


def run(
    specs: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Images, videos, folders and globs; rtsp:// or http:// addresses; /dev/video0; - for stdin. "
            "NAME=ADDRESS names a camera.",
        ),
    ],
    classes: options.ClassNames,
    model: Annotated[
        str | None, Option(metavar="DIR", help=f"{options.MODEL_HELP} A --state that exists chooses its own.")
    ] = None,
    method: options.MethodName = DEFAULT_METHOD,
    device: options.DeviceName = "auto",
    precision: options.Precision = None,
    settings: options.Set = None,
    templates: options.Templates = None,
    descriptions: options.Descriptions = None,
    views: options.ViewCount = 1,
    seed: options.Seed = 0,
    examples: options.ExampleFolders = None,
    background: options.Background = None,
    min_score: options.MinScore = 0.0,
    detect_blank: options.DetectBlank = True,
    freeze: options.Freeze = False,
    state: Annotated[Path | None, Option(metavar="FILE", help="Resume from this checkpoint, and save to it.")] = None,
    save_every: Annotated[
        float | None, Option(metavar="SECONDS", help="The time between saves. The default spares an SD card.")
    ] = None,
    regions: Annotated[
        list[str] | None,
        Option("--region", metavar="[NAME=]X,Y,W,H", help="Look at this part alone, in fractions or pixels."),
    ] = None,
    fit: Annotated[
        str | None,
        Option(
            metavar="stretch|pad|crop", help="How the frame is made square. The default is stretch, or the state's."
        ),
    ] = None,
    fps: options.Fps = None,
    events: Annotated[
        int | None, Option(metavar="N", help="Print only when the label changes and then holds for N frames.")
    ] = None,
    every_frame: options.EveryFrame = False,
    skip_still: options.SkipStill = None,
    annotate: Annotated[
        Path | None,
        Option(metavar="DIR|FILE.jpg|FILE.mp4", help="Draw each answer, and what the model saw, on its frame."),
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Also write the lines as a table for a spreadsheet.")
    ] = None,
    decimal_comma: Annotated[
        bool, Option("--decimal-comma", help="Write the table with semicolons, and numbers as 0,5.")
    ] = False,
    sort: Annotated[Path | None, Option(metavar="DIR", help="Copy each file into a folder for its class.")] = None,
    link: Annotated[str | None, Option(metavar="hard|symbolic", help="Sort by links in place of copies.")] = None,
    watch: Annotated[bool, Option("--watch", help="Keep reading the folders as files arrive.")] = False,
    raw: Annotated[str | None, Option(metavar="WxH", help="stdin and named pipes carry rgb24 frames.")] = None,
    live: Annotated[
        bool, Option("--live", help="Drop raw frames rather than fall behind; fetch a snapshot address over and over.")
    ] = False,
    timeout: Annotated[float, Option(metavar="SECONDS", help="Reconnect after this long without a frame.")] = 10.0,
    trust: Annotated[
        list[str] | None, Option(metavar="sha256:...|FILE", help="Trust a camera's own certificate, or an authority's.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON lines on a terminal too.")] = False,
) -> None:
    """Classify images, videos and cameras, and adapt while watching."""
    from bpre.cli.running.annotation import Annotator
    from bpre.cli.running.choices import background_names, check_examples, choose_framings
    from bpre.cli.running.display import Display
    from bpre.cli.running.signals import Interruption
    from bpre.cli.running.sorting import FileSorter
    from bpre.cli.running.table import RunTable
    from bpre.runtime.classes import ClassLists, read_classes
    from bpre.runtime.classifier import Classifier
    from bpre.runtime.model_choice import default_model
    from bpre.runtime.routine import Routine, own_state_path
    from bpre.runtime.sources.base import Reading
    from bpre.runtime.sources.choose import choose_sources
    from bpre.runtime.stream import Stream

    # All that can be checked without the model comes first.
    reading = Reading(fps, timeout, watch, _frame_size(raw) if raw else None, live, tuple(trust or ()))
    sources = choose_sources(specs, reading)
    framings = choose_framings(regions or [], fit, [source.name for source in sources])
    folder = options.only(examples, "--examples")
    routine = Routine(state, save_every, folder, events, skip_still, every_frame)
    ignored = background_names(background)
    known = read_classes(ClassLists(classes or ()), templates, options.only(descriptions, "--descriptions"), ignored)
    if folder:
        check_examples(folder, [source.name for source in sources], known.names, method)
    if decimal_comma and not output:
        raise UsageError("--decimal-comma is for a table. Add --output FILE.csv.")
    if link is not None and not sort:
        raise UsageError("--link is for sorting. Add --sort DIR.")
    table = RunTable(output.expanduser(), sources, events is not None, decimal_comma) if output else None
    sorter = FileSorter(sort.expanduser(), sources, known.names, link) if sort else None
    annotator = Annotator(annotate.expanduser(), sources) if annotate else None

    states = [state, *(own_state_path(state.expanduser(), source) for source in sources)] if state else []
    classifier = Classifier(
        default_model(*states) if model is None else model,
        known,
        method=method,
        device=device,
        precision=precision,
        settings=options.parse_settings(settings),
        background=ignored,
        min_score=min_score,
        detect_blank=detect_blank,
        views=views,
        seed=seed,
        freeze=freeze,
    )
    stream = Stream(classifier, sources, routine=routine, framings=framings)
    with Interruption(stream.stop) as interruption, ExitStack() as stack:
        if sorter:
            stack.callback(sorter.log_summary)
        display = stack.enter_context(Display(stream, known.names, as_json))
        if annotator:
            stack.callback(annotator.close)

        def deliver(report: "Report") -> None:
            printed = routine.shows(report)
            # The line comes last, so that whoever reads it finds the file, the picture and the row.
            if sorter:
                sorter.add(report)
            if annotator:
                annotator.add(report, printed)
            if table and printed:
                table.add(report)
            if printed:
                with interruption.printing():
                    display.show(report)

        try:
            stream.run(deliver)
        except BrokenPipeError:
            display.quiet = True
    _finish(stream, quiet=display.quiet)


def _finish(stream: "Stream", quiet: bool) -> None:
    counts = [stream.counts(source) for source in stream.sources]
    if stream.stopped and all(source.finite for source in stream.sources):  # a camera has no other way to end
        raise Exit(130)
    if quiet or any(count.answered for count in counts):
        return
    if not stream.stopped or any(count.bad for count in counts):
        raise BpreError("Nothing could be read, so nothing was classified.")


def _frame_size(text: str) -> tuple[int, int]:
    if not (size := re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})", text)):
        raise UsageError(f"--raw takes WIDTHxHEIGHT, such as 1280x720, not {text!r}.")
    return int(size[1]), int(size[2])
