"""Fast loading, saving and copying of GPU tensors, and the doctor's reports as objects.

It works with PyTorch, CuPy, JAX and NumPy, and imports none of them until it is asked for their
tensors. docs/python.md is the manual.
"""

import importlib
from typing import TYPE_CHECKING

from . import _runtimes  # noqa: F401  Its exit handler must be there before the exit begins.
from ._errors import CheckpointError, Error

if TYPE_CHECKING:
    from ._copy import CopyFuture, copy
    from ._load import load_file
    from ._report import Account, Finding, Kernel, Loop, Phase, Report, Run, Site, report
    from ._save import save_file
else:
    _HOMES = {"CopyFuture": "copy", "copy": "copy", "load_file": "load", "save_file": "save"}

    def __getattr__(name):
        """Imports each part when it is used, so the command and a first load pay for no other."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = importlib.import_module(f"._{_HOMES.get(name, 'report')}", __name__)
        globals()[name] = getattr(home, name)
        return globals()[name]

    def __dir__():
        return __all__


__all__ = [
    "Account",
    "CheckpointError",
    "CopyFuture",
    "Error",
    "Finding",
    "Kernel",
    "Loop",
    "Phase",
    "Report",
    "Run",
    "Site",
    "copy",
    "load_file",
    "report",
    "save_file",
]
