"""What to tell apart: class names, and the prompts or ready prototype that stand for each."""

from bpre.runtime.classes.files import split_names
from bpre.runtime.classes.naming import (
    ENSEMBLE,
    Classes,
    ClassSpec,
    check_class_count,
    class_key,
    find_class,
    read_classes,
)

__all__ = [
    "ENSEMBLE",
    "ClassSpec",
    "Classes",
    "check_class_count",
    "class_key",
    "find_class",
    "read_classes",
    "split_names",
]
