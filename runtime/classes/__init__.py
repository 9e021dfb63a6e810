"""What to tell apart: class names, and the prompts or ready prototype that stand for each."""

from bpre.runtime.classes.entries import split_names
from bpre.runtime.classes.naming import (
    ENSEMBLE,
    Classes,
    ClassLists,
    ClassSpec,
    check_class_count,
    class_key,
    find_class,
    read_classes,
)

__all__ = [
    "ENSEMBLE",
    "ClassLists",
    "ClassSpec",
    "Classes",
    "check_class_count",
    "class_key",
    "find_class",
    "read_classes",
    "split_names",
]
