"""ONNX to TensorRT engines, on the device that will run them, with no torch."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from bpre.runtime.backends.libraries import tensorrt, tensorrt_logger
from bpre.runtime.backends.tensorrt import INPUTS, PROFILES, TENSORRT, Engine, EngineFile
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import Bundle, Variant
from bpre.runtime.model.encoders import candidates
from bpre.runtime.model.loading import OpenEncoder, encoder_file, open_encoder
from bpre.runtime.model.probes import Agreement, probe
from bpre.runtime.storage import cache_path, read_cache, write_cache

log = logging.getLogger(__name__)

WORKSPACE = 2 << 30  # TensorRT would take all the GPU's memory, which on a Jetson is all the memory there is

Progress = Callable[[Variant, float], None]  # what is being built, and how much of it is done, from 0 to 1


class Built(NamedTuple):
    variant: Variant
    agreement: Agreement
    path: Path
    new: bool


def build_engines(
    bundle: Bundle, *, precision: str | None = None, force: bool = False, progress: Progress | None = None
) -> list[Built]:
    """For each encoder, keep the fastest engine that agrees with PyTorch. `precision` pins the image encoder's."""
    built = []
    for kind in PROFILES:
        refusals = []
        for variant in candidates(bundle, kind, TENSORRT, precision if kind == "image" else None):
            bundle.path(variant.file)  # a damaged bundle is for the user to mend, not to be worked around
            try:
                built.append((not force and _reuse(bundle, variant)) or _build(bundle, variant, progress))
                break
            except BpreError as error:
                refusals.append(f"Not {variant.precision}: {str(error).rstrip('.')}.")
            except OSError as error:
                folder = EngineFile(encoder_file(bundle, variant)).path.parent
                raise BpreError(
                    f"Cannot store an engine in {folder}: {error.strerror}. "
                    "Make room there, or set XDG_CACHE_HOME to another folder."
                ) from error
        else:
            raise BpreError(
                f"No {kind} engine can be used on this device. {' '.join(refusals)} "
                "Without it, --device auto or --device cuda runs that encoder through CUDA. --force tries again."
            )
        if refusals:
            log.warning("The %s engine is %s. %s", kind, variant.precision, " ".join(refusals))
    return built


def compile_graph(bundle: Bundle, variant: Variant, timings: Path, progress: Progress | None = None) -> memoryview:
    """One engine, serialised, whose precision is the graph's. `timings` speeds up later builds."""
    trt = tensorrt()
    builder = trt.Builder(tensorrt_logger())
    config = builder.create_builder_config()
    network, _parser = _read_graph(builder, config, bundle, variant)  # the parser owns the weights
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE)
    config.clear_flag(trt.BuilderFlag.TF32)  # fp32 is what a failed fp16 falls back to, so it must be fp32
    size = bundle.image.size
    shapes = {"pixels": (size, size, 3), "tokens": (bundle.text.context_length,), "ends": ()}
    for least, most in PROFILES[variant.kind]:
        profile = builder.create_optimization_profile()
        for name in INPUTS[variant.kind]:
            profile.set_shape(name, (least, *shapes[name]), (most, *shapes[name]), (most, *shapes[name]))
        config.add_optimization_profile(profile)
    cache = config.create_timing_cache(read_cache(timings))
    if cache is None or not config.set_timing_cache(cache, False):  # damaged, or from another device
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    stop = threading.Event()
    config.progress_monitor = monitor = _monitor(lambda done: progress and progress(variant, done), stop)
    with ThreadPoolExecutor(1) as pool:  # TensorRT would swallow a Ctrl-C that arrived inside one of its callbacks
        try:
            plan = pool.submit(builder.build_serialized_network, network, config).result()
        finally:
            stop.set()
    del monitor  # held until here, as TensorRT does not own it
    if plan is None:
        raise BpreError(f"TensorRT {trt.__version__} cannot compile {variant.file}")
    write_cache(timings, memoryview(cache.serialize()))
    return memoryview(plan)


def _read_graph(builder: Any, config: Any, bundle: Bundle, variant: Variant) -> tuple[Any, Any]:
    """The network and its parser. Before 10.6, TensorRT may refuse LayerNormalization in a strongly typed network."""
    trt = tensorrt()

    def read(flags: int) -> tuple[Any, Any] | None:
        network = builder.create_network(flags)
        parser = trt.OnnxParser(network, tensorrt_logger())
        return (network, parser) if parser.parse_from_file(str(bundle.path(variant.file))) else None

    if strong := read(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)):
        return strong
    if not hasattr(trt.BuilderFlag, "FP16") or not (weak := read(0)):  # TensorRT 11 has only strong types
        raise BpreError(f"TensorRT {trt.__version__} cannot read {variant.file}")  # its logger has said why
    log.warning("TensorRT %s reads %s only as a weakly typed network.", trt.__version__, variant.file)
    if variant.precision == "fp16":
        config.set_flag(trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        _pin_fp32(weak[0])
    return weak


def _pin_fp32(network: Any) -> None:
    """The FP16 flag lets TensorRT halve any layer, though norms, softmax and the residual stream could overflow."""
    fp32 = tensorrt().DataType.FLOAT
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.get_output(0).dtype == fp32:
            layer.set_output_type(0, fp32)
            first = layer.get_input(0) if layer.num_inputs else None
            if first is not None and first.dtype == fp32:  # a cast or a constant has no arithmetic to pin
                layer.precision = fp32


def _reuse(bundle: Bundle, variant: Variant) -> Built | None:
    """The stored engine, if it is whole and still passes."""
    file = EngineFile(encoder_file(bundle, variant))
    if refusal := file.refusal():
        raise BpreError(refusal)
    try:
        agreement = _probe_profiles(open_encoder(bundle, variant, TENSORRT), bundle)
    except BpreError:
        return None
    return None if agreement.shortfall(variant) else Built(variant, agreement, file.path, new=False)


def _build(bundle: Bundle, variant: Variant, progress: Progress | None) -> Built:
    log.info("Building the %s engine in %s. This can take minutes.", variant.kind, variant.precision)
    file = EngineFile(encoder_file(bundle, variant))
    plan = compile_graph(bundle, variant, cache_path("timings", TENSORRT.identity()), progress)
    agreement = _probe_profiles(OpenEncoder(Engine(plan, variant.kind), variant, TENSORRT), bundle)
    if shortfall := agreement.shortfall(variant):
        file.refuse(shortfall)
        raise BpreError(shortfall)
    file.write(plan)
    return Built(variant, agreement, file.path, new=True)


def _probe_profiles(engine: OpenEncoder, bundle: Bundle) -> Agreement:
    """Each profile is compiled apart, so each can be wrong alone.

    One for batches that cannot run, as on a GPU that is short of memory, costs only the batches. They are probed
    again before they are used.
    """
    first, *others = (most for _, most in PROFILES[engine.variant.kind])
    agreements = [probe(engine, bundle, first)]
    for batch in others:
        try:
            agreements.append(probe(engine, bundle, batch))
        except BpreError as error:
            log.warning("The %s engine runs single frames, but no batches or views: %s", engine.variant.kind, error)
    means, worsts = zip(*agreements, strict=True)
    return Agreement(min(means), min(worsts))


def _monitor(report: Callable[[float], object], stop: threading.Event) -> Any:
    """Fold TensorRT's nested phases into one fraction that never falls."""
    base: Any = tensorrt().IProgressMonitor
    phases: dict[str, tuple[int, int]] = {}  # outermost first: steps done, and steps in all

    class Monitor(base):
        most = 0.0

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            phases[phase_name] = (0, max(num_steps, 1))

        def step_complete(self, phase_name: str, step: int) -> bool:
            if phase_name in phases:
                phases[phase_name] = (step + 1, phases[phase_name][1])
            fraction = 0.0
            for done, steps in reversed(list(phases.values())):
                fraction = min((done + fraction) / steps, 1.0)
            self.most = max(self.most, fraction)
            report(self.most)
            return not stop.is_set()

        def phase_finish(self, phase_name: str) -> None:
            phases.pop(phase_name, None)

    return Monitor()
