"""`bpre doctor`: what this device can run, and how to fix what it cannot."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bpre.cli.options import MODEL_HELP, Json
from bpre.runtime.errors import BpreError

if TYPE_CHECKING:
    from bpre.cli.diagnosis import Facts, Problem
    from bpre.cli.proof import Proof

log = logging.getLogger(__name__)


def doctor(
    device: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Prove cpu, cuda, tensorrt or triton://HOST:PORT, not the best one. Exit with 1 unless it is live.",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="DIR", help=f"{MODEL_HELP} If it is given, exit with 1 unless its proof passes.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Write a report with no secrets, to attach to a bug.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Prove what this device can run, and say how to fix what it can't."""
    from dataclasses import asdict

    from bpre.cli.bug_report import write_report
    from bpre.cli.console import print_json, printable
    from bpre.cli.diagnosis import TRITON, diagnose, examine
    from bpre.runtime.backends.choose import AUTO, BACKENDS, check_device_name
    from bpre.runtime.backends.triton.address import is_triton

    needed = "cpu" if device is None else device
    check_device_name(needed, tuple(BACKENDS))
    server, needed = (needed, TRITON) if is_triton(needed) else (None, needed)
    facts = examine(server)
    problems = diagnose(facts)
    if not as_json:  # now, as a proof may take minutes
        print(printable("\n".join(_installation_lines(facts, problems))), flush=True)
    proof: Proof | None = None
    chosen = _exported_model() if model is None else model
    if chosen is not None and not facts.obstacles[needed]:
        from bpre.cli.proof import prove  # it needs NumPy, which comes with onnxruntime

        proof = prove(chosen, device or AUTO)
    findings = asdict(facts) | {"problems": [each._asdict() for each in problems], "proof": proof and asdict(proof)}
    if as_json:
        print_json(findings)
    elif proof:
        print(printable("\n".join(_proof_lines(proof))))
    if report:
        write_report(report, findings, chosen)
        log.info("The report is in %s.", report)
    if facts.obstacles[needed]:
        raise BpreError(f"The device {needed} is not live.")
    if model is not None and proof and not proof.passed:  # without --model, scripts ask only whether a device is live
        raise BpreError(f"The proof failed: {', '.join(check.name for check in proof.checks if not check.passed)}.")


def _exported_model() -> str | None:
    """The bundle that `bpre run` would take, if there is one."""
    from bpre.runtime.model.bundle import default_folder, is_bundle
    from bpre.runtime.model_choice import default_model

    try:
        if is_bundle(default_folder(name := default_model())) or is_bundle(Path(name)):
            return name
        log.info("To prove the device too, run bpre export, or name a bundle with --model.")
    except BpreError as error:
        log.info("The device was not proved. %s", error)
    return None


def _installation_lines(facts: "Facts", problems: "list[Problem]") -> list[str]:
    lines = [f"{name:<17}{value}" for name, value in _rows(facts).items()]
    for problem in problems:
        lines += ["", f"Problem: {problem.cause}", *(f"    {command}" for command in problem.fix)]
    return lines if problems else [*lines, "", "No known problem found."]


def _proof_lines(proof: "Proof") -> list[str]:
    lines = [""]
    for check in proof.checks:
        lines.append(f"{check.name.capitalize():<17}{'passed' if check.passed else 'FAILED'}: {check.detail}")
        lines += [f"    Fix: {check.fix}"] if check.fix else []
    return [*lines, "", f"Proved: {proof.backbone} runs on {proof.device}." if proof.passed else "The proof failed."]


def _rows(facts: "Facts") -> dict[str, str]:
    built = f"for CUDA {facts.onnxruntime_cuda}" if facts.onnxruntime_cuda else "CPU only"
    return {
        "Python": f"{facts.python} on {facts.system}",
        "JetPack": f"{facts.jetpack} (Jetson Linux {facts.jetson_linux})" if facts.jetpack else "not a Jetson",
        "Cores": str(facts.cores),
        "NVIDIA driver": f"up to CUDA {facts.driver_cuda[0]}.{facts.driver_cuda[1]}" if facts.driver_cuda else "none",
        "GPU": facts.gpu or "none in use",
        "onnxruntime": f"{facts.onnxruntime}, {built}" if facts.onnxruntime else "none",
        "Live providers": ", ".join(facts.live_providers) or "none",
        "TensorRT": facts.tensorrt or "none",
        "Packages": ", ".join(f"{name} {version}" for name, version in facts.packages.items()) or "none",
        **{f"Device {name}": f"not live: {why}" if why else "live" for name, why in facts.obstacles.items()},
    }
