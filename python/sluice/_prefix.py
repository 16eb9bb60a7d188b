"""Where the library and the command are."""

import os

from ._errors import Error


def installed(relative: str) -> str:
    """The path of a file such as bin/sluice: under $SLUICE_PREFIX, or else in the package."""
    prefix = os.environ.get("SLUICE_PREFIX") or os.path.dirname(__file__)
    path = os.path.abspath(os.path.join(prefix, relative))
    if not os.path.isfile(path):
        raise Error(
            f"{path} is missing: install the package with pip, or set SLUICE_PREFIX to a built "
            "tree such as build/release",
            "not_installed",
        )
    return path
