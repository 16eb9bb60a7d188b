"""Fast loading, saving and copying of GPU tensors, and the doctor's reports as objects.

It works with PyTorch, CuPy, JAX and NumPy, and imports none of them until it is asked for their
tensors. docs/python.md is the manual.
"""

from ._copy import CopyFuture, copy
from ._errors import CheckpointError, Error
from ._load import load_file
from ._report import Account, Finding, Kernel, Loop, Phase, Report, Run, Site, report
from ._save import save_file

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
