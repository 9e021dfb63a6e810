"""`bpre serve`: run a whole site from one file."""

import signal
import sys
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bpre.cli import options
from bpre.runtime.errors import require

if TYPE_CHECKING:
    from bpre.server.sitefile.file import Edition, SiteFile
    from bpre.server.sitefile.schema import SiteSection

DEFAULT_FILE = Path("site.yaml")

SitePath = Annotated[
    Path | None, Argument(metavar="[SITE.yaml]", help=f"The default is {DEFAULT_FILE}, which is made if need be.")
]
SiteModel = Annotated[str | None, Option("--model", metavar="DIR", help=options.MODEL_HELP)]
SiteDevice = Annotated[str | None, Option("--device", metavar="NAME", help=options.DEVICE_HELP)]


def serve(
    path: SitePath = None,
    check: Annotated[bool, Option("--check", help="Check the site file, and start nothing.")] = False,
    host: Annotated[str | None, Option(metavar="ADDRESS", help="Listen here; 0.0.0.0 is every network.")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, metavar="N", help="0 takes any that is free.")] = None,
    model: SiteModel = None,
    device: SiteDevice = None,
) -> None:
    """Serve cameras and their regions over HTTP and MQTT. Options override the site file."""
    require_server()
    from bpre.cli.running.signals import Interruption
    from bpre.server.serving import Serving

    file, edition = load_site(path, may_make=not check)
    section = overridden(edition.plan.section, model, device, host, port)
    if check:
        regions = sum(len(camera.regions) for camera in edition.plan.cameras.values())
        print(f"{file.path} is sound. Cameras: {len(edition.plan.cameras)}. Regions: {regions}.")
        return

    serving = Serving(file, edition, section)
    with Interruption(serving.stopping.set), suppress(CancelledError):  # it was stopped while it encoded prompts
        signal.signal(signal.SIGHUP, lambda *_: serving.reloading.set())
        serving.run(
            lambda address: print(f"Open {address}", flush=True), invite=sys.stdout.isatty()
        )  # never into a log


def require_server() -> None:
    for module in ("fastapi", "uvicorn", "httpx", "paho.mqtt.client", "prometheus_client"):
        require(module, "serve")


def load_site(path: Path | None, may_make: bool = True) -> tuple["SiteFile", "Edition"]:
    from bpre.server.sitefile.file import SiteFile

    file = SiteFile(path or DEFAULT_FILE)
    if may_make and not path:
        file.make_if_missing()
    return file, file.load(file.read())


def overridden(
    section: "SiteSection", model: str | None, device: str | None, host: str | None = None, port: int | None = None
) -> "SiteSection":
    """The site's settings, with the options that were given in their place."""
    from bpre.runtime.backends.choose import check_device_name

    if device is not None:
        check_device_name(device)
    http = section.http.model_copy(update=_given(host=host, port=port))
    model = str(Path(model).resolve()) if model and Path(model).exists() else model
    return section.model_copy(update=_given(model=model, device=device, http=http))


def _given(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}
