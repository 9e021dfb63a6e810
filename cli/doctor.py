"""`bpre doctor`: what this device can run, and how to fix what it cannot."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from bpre.cli.options import Json
from bpre.runtime.errors import BpreError

if TYPE_CHECKING:
    from bpre.cli.diagnosis import Facts


def doctor(
    device: Annotated[
        str, Option(metavar="cpu|cuda|tensorrt", help="Exit with 1 unless this device is live, for scripts.")
    ] = "cpu",
    as_json: Json = False,
) -> None:
    """Say what this device can run, and how to fix what it can't."""
    from dataclasses import asdict

    from bpre.cli.console import print_json, printable
    from bpre.cli.diagnosis import diagnose, examine
    from bpre.runtime.backends.choose import BACKENDS, check_device_name

    check_device_name(device, tuple(BACKENDS))
    facts = examine()
    problems = diagnose(facts)
    if as_json:
        print_json({**asdict(facts), "problems": [problem._asdict() for problem in problems]})
    else:
        lines = [f"{name:<17}{value}" for name, value in _rows(facts).items()]
        for problem in problems:
            lines += ["", f"Problem: {problem.cause}", *(f"    {command}" for command in problem.fix)]
        print(printable("\n".join(lines if problems else [*lines, "", "No known problem found."])))
    if facts.obstacles[device]:
        raise BpreError(f"The device {device} is not live.")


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
