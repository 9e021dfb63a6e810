"""TPT in `bpre eval`. It tunes the prompt through the text encoder, so it has no graphs, and needs PyTorch."""

from bpre.runtime.learning.method import TPT, Method


class PromptTuning(Method):
    """TPT's settings, as any method has them. It keeps no state."""

    def __init__(self) -> None:
        self.name, self.slots, self.sizes = TPT, {}, ()
        self.settings = {
            "lr": {"default": 5e-3, "low": 0, "high": 1, "help": "size of the step that tunes the prompt"},
            "view_share": Method("tps").settings["view_share"],
        }


def find_method(name: str) -> Method:
    return PromptTuning() if name == TPT else Method(name)
