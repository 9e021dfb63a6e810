"""Cutting a frame's views on the device, from one upload."""

from collections.abc import Callable

from bpre.runtime.backends.base import Backend
from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.graphs import GRAPHS


def view_cutter(backend: Backend, pixels: Tensor) -> Callable[[bytes], None]:
    """A call that fills an encoder's `pixels` (views, size, size, 3) from what `imaging.views.pack` made."""
    views, size = pixels.shape[:2]
    packet = backend.tensor((6 * size + views, size, 3), "uint8")
    session = backend.open_graph(GRAPHS / "views.onnx", {"rows": packet.shape[0], "size": size}, replay=True)
    run = session.bind({"packet": packet, "pixels": pixels})

    def cut(data: bytes) -> None:
        packet.write(data)
        run()

    return cut
