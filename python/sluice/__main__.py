"""The `sluice` console command, which becomes the native program that the package holds."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def starting_environment() -> dict[bytes, bytes]:
    """The environment as it was given. Python adds LC_CTYPE to its own in the C locale."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    environment = dict(os.environb)
    environment.pop(b"LC_CTYPE", None)
    for entry in entries:
        if entry.startswith(b"LC_CTYPE="):
            environment[b"LC_CTYPE"] = entry.partition(b"=")[2]
    return environment


def main() -> NoReturn:
    prefix = os.environ.get("SLUICE_PREFIX") or Path(__file__).parent
    command = Path(prefix, "bin", "sluice")
    # Python ignores these, and the programs that the command runs would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(command, ["sluice", *sys.argv[1:]], starting_environment())
    except OSError as error:
        print(f"sluice: cannot run {command}: {error.strerror}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
