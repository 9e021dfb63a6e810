"""`bpre eval` on a data set, from the options to the output."""

import logging
from dataclasses import replace

from bpre.cli import console, options
from bpre.cli.evaluation import encoding, layouts, summary
from bpre.cli.evaluation.asked import Asked
from bpre.cli.evaluation.datasets import Dataset, read_npz
from bpre.cli.evaluation.orders import ORDERS
from bpre.cli.evaluation.presets import PAPER_FIT, PAPER_MODEL, Preset, find_preset
from bpre.cli.evaluation.replay import replay_all
from bpre.cli.evaluation.trials import BASELINE, choose, parse_sweeps, plan_trials, with_enough_views
from bpre.runtime.backends.base import Backend
from bpre.runtime.backends.choose import choose_backend
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import UsageError, require
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.learner import Policy
from bpre.runtime.learning.method import DEFAULT_METHOD, TPT
from bpre.runtime.model_choice import default_model
from bpre.runtime.sources.files import shown
from bpre.runtime.storage import write_atomically

log = logging.getLogger(__name__)


def evaluate_data_set(asked: Asked) -> None:
    preset = find_preset(asked.preset) if asked.preset else None
    orders = choose(asked.orders or ["random"], ORDERS, "order")
    trials = plan_trials(asked.methods, asked.settings, parse_sweeps(asked.sweeps), asked.recipe, preset)
    page = require("bpre.cli.evaluation.report", "report") if asked.report else None
    if asked.data.suffix.lower() == ".npz":
        dataset, backend = _from_npz(asked, preset)
        trials = with_enough_views(trials, dataset.views)
    else:
        asked = _as_in_the_paper(asked, preset) if preset else asked
        trials = with_enough_views(trials, asked.views or 1)
        dataset, backend = _from_images(asked, preset)
    for name in {trial.method for trial in trials if asked.shots and not trial.teachable} - {BASELINE}:
        log.warning("%s cannot be taught. It is scored on the same frames, without the examples.", name)
    for source, why in dataset.left_out():
        log.warning("Left out %s: %s", shown(source), why)

    seeds = range(asked.seed, asked.seed + asked.seeds)
    results = replay_all(dataset, trials, orders, seeds, asked.shots, backend, logits=bool(asked.logits))
    rows, first = summary.summarise(results, dataset, preset, asked.shots), results[orders[0]][0][0]
    if asked.logits:
        write_atomically(asked.logits, summary.logits_file(first, dataset))
    if asked.answers:
        write_atomically(asked.answers, summary.answers_file(first, dataset))
    if asked.as_json:
        console.print_json(summary.as_json(rows, dataset, asked.shots))
    else:
        summary.print_table(rows)
    if asked.report and page:
        write_atomically(asked.report, page.render(asked.data.resolve().name, dataset, results, rows))
        log.info("Wrote %s", asked.report)


def _from_npz(asked: Asked, preset: Preset | None) -> tuple[Dataset, Backend]:
    if asked.classes or asked.templates or asked.descriptions or asked.regions or asked.fits or asked.precision:
        raise UsageError(
            "An .npz is already encoded, so --classes, --template, --descriptions, --region, --fit and --precision "
            "cannot apply. Choose among its text prototypes with --text."
        )
    if TPT in asked.methods:
        raise UsageError(f"{TPT} tunes the prompts, and an .npz holds only their embeddings. Evaluate the images.")
    dataset = read_npz(asked.data, asked.text, asked.views, asked.images)
    if preset:
        preset.check(len(dataset.names))
    return dataset, choose_backend(asked.device)


def _as_in_the_paper(asked: Asked, preset: Preset) -> Asked:
    """With the preset's choices where the user has made none."""
    return replace(
        asked,
        templates=asked.templates or preset.prompt_templates(),
        views=asked.views or preset.views,
        models=asked.models or [PAPER_MODEL],
        fits=asked.fits or [PAPER_FIT],
        detect_blank=False,
    )


def _from_images(asked: Asked, preset: Preset | None) -> tuple[Dataset, Backend]:
    if asked.text:
        raise UsageError("--text chooses among an .npz's prototypes. For images, use --template or --descriptions.")
    listing = layouts.list_images(asked.data, preset, asked.images)
    if preset:
        preset.check(len(listing.names))
        if not asked.descriptions:
            log.info("The paper's runs add CuPL's sentences to the templates. Give their file with --descriptions.")
    twins = bool(preset and preset.imagenet)
    classes, truth = encoding.choose_classes(listing, asked.classes, asked.templates, asked.descriptions, twins)
    for name in asked.methods:
        if name != TPT:
            Policy(name).check_wordless(classes.wordless)
    if len(classes.wordless) == len(classes.names) and not asked.shots:
        raise UsageError("No class has prompts, so every answer would be unknown. Teach them with --shots.")
    region = options.parse_region(asked.regions[0]) if asked.regions else None
    framing = Framing(region, asked.fits[0] if asked.fits else None)
    classifier = Classifier(
        asked.models[0] if asked.models else default_model(),
        classes,
        method=DEFAULT_METHOD if classes.wordless else BASELINE,  # it only encodes, so the lightest that will do
        device=asked.device,
        precision=asked.precision,
        views=asked.views or 1,
        seed=asked.seed,
        framing=framing,
    )
    tuner = require("bpre.cli.evaluation.tuner", "export") if TPT in asked.methods else None
    tower = tuner.TextTower(classifier.model, classes) if tuner else None
    # With --shots a blank image may be taught, and an example outranks the rule.
    dataset = encoding.encode(listing.files, truth, classifier, without_blanks=asked.detect_blank and not asked.shots)
    return replace(dataset, text_tower=tower), classifier.model.backend
