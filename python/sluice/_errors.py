"""The package's exceptions. Where one of Python's own fits, that is raised instead."""


class Error(RuntimeError):
    """A failure of the library or the command. `status` is its name, such as "device_lost"."""

    __module__ = "sluice"

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


class CheckpointError(ValueError):
    """A file is not a whole and consistent checkpoint."""

    __module__ = "sluice"
