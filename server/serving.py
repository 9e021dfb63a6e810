"""The life of `bpre serve`: everything is opened here, and closed in the opposite order."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.model import Model
from bpre.runtime.model_choice import default_model
from bpre.runtime.pipeline.workers import on_device
from bpre.server.editor import Editor
from bpre.server.site import Site
from bpre.server.sitefile.file import Edition, SiteFile
from bpre.server.sitefile.plan import locate
from bpre.server.sitefile.schema import SiteSection
from bpre.server.stores.folder import owning
from bpre.server.systemd import notify
from bpre.server.web.app import make_app
from bpre.server.web.listener import Listener
from bpre.server.web.tokens import Tokens

POLL = 0.25  # seconds between looks at the site file, and between signs of life


class Serving:
    """`section` is the site's, with what the command line overrides. Signal handlers may set the two events."""

    def __init__(self, file: SiteFile, edition: Edition, section: SiteSection) -> None:
        self.stopping, self.reloading = threading.Event(), threading.Event()
        self._file, self._edition, self._section = file, edition, section

    def run(self, on_ready: Callable[[str], None], invite: bool = False) -> None:
        """`on_ready` is given the address, which with `invite` signs the first browser in."""
        file, section = self._file, self._section
        with ExitStack() as stack:
            bundle = Bundle.open(site_model(file, section))
            stack.enter_context(owning(file.data))
            tokens, listener = Tokens.of(file.data), Listener(section.http, file.folder)
            stack.callback(listener.close)
            model = on_device(Model, bundle, section.device, section.precision)
            stack.enter_context(model.giving_up_when(self.stopping.is_set))
            site = Site(model, file.data, section.history, self.stopping)
            stack.callback(site.close)
            editor = Editor(file, self._edition, site)
            stack.callback(editor.line.close)
            listener.start(make_app(site, editor, tokens, self.stopping))
            stack.callback(listener.close)
            stack.callback(self.stopping.set)
            stack.callback(notify, "STOPPING=1")
            on_ready(f"{listener.address}?once={tokens.invite()}" if invite else listener.address)
            notify("READY=1")
            self._watch(site, editor, listener)

    def _watch(self, site: Site, editor: Editor, listener: Listener) -> None:
        while not self.stopping.wait(POLL):
            site.check_is_running()
            if not listener.is_running:
                raise BpreError("The HTTP server has ended. Start bpre again.")
            if force := self.reloading.is_set():
                self.reloading.clear()
            editor.poll(force)
            if not site.is_stuck:
                notify("WATCHDOG=1")


def site_model(file: SiteFile, section: SiteSection) -> str:
    """A bundle's folder, or a backbone's name."""
    if (name := section.model) is None:
        return default_model(*(file.data / "checkpoints").glob("*.safetensors"))
    beside = locate(file.folder, name)
    return str(beside) if beside.exists() else name
