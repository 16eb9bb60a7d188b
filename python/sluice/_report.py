"""report(): the JSON of `sluice report` as objects. docs/reports.md explains the fields."""

import dataclasses
import html
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ._errors import Error
from ._prefix import installed

_Record = TypeVar("_Record")
_PARTS = ("kernels", "communication", "copies", "calls", "launches", "waits", "host")


@dataclass(frozen=True)
class Site:
    file: str | None
    line: int | None
    function: str | None
    module: str | None


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    message: str
    why: str
    fix: str
    site: Site | None
    callers: list[Site]
    call: str | None
    via: str | None
    count: int
    bytes: int | None
    seconds: float | None
    phase: str | None
    gain: float | None
    gain_seconds: float | None
    gain_text: str | None
    runs: list[int]
    odd_runs: list[int]
    spread: str | None


@dataclass(frozen=True)
class Phase:
    """One GPU's time in one phase. The seconds of the parts sum to `seconds`."""

    device: int
    phase: str
    seconds: float
    parts: dict[str, float]


@dataclass(frozen=True)
class Loop:
    steps: int
    step_seconds: float


@dataclass(frozen=True)
class Kernel:
    name: str
    count: int
    seconds: float
    share: float


@dataclass(frozen=True)
class Account:
    """Where a process's time went."""

    bound_by: str | None
    main_device: int | None
    loop: Loop | None
    phases: list[Phase]
    top_kernels: list[Kernel]
    recorder_share: float | None


@dataclass(frozen=True)
class Run:
    """One process."""

    input: str | None
    format: str
    program: str | None
    host: str | None
    pid: int | None
    rank: int | None
    exit_status: int | None
    signal: int | None
    devices: list[str]
    account: Account | None  # None if the input has no times.


@dataclass(frozen=True, repr=False)
class Report:
    """str() gives the terminal's text, and a notebook shows the HTML page."""

    findings: list[Finding]
    runs: list[Run]
    complete: bool
    not_observed: list[str]
    unchecked_rules: list[str]
    json: dict[str, Any] = field(compare=False)
    html: str = field(compare=False)
    text: str = field(compare=False)

    @property
    def account(self) -> Account | None:
        """That of the only process. Where there are several, each of `runs` has its own."""
        if len(self.runs) > 1:
            raise ValueError(f"the report has {len(self.runs)} processes: use runs[i].account")
        return self.runs[0].account if self.runs else None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<sluice.Report of {[run.input for run in self.runs]}>"

    def _repr_html_(self) -> str:
        """In a frame, which keeps the page's styles and scripts apart from the notebook's."""
        # The page keeps its place in its address, and a frame like this one may not change that.
        page = self.html.replace("<head>", "<head><script>history.replaceState=()=>{}</script>", 1)
        return (
            '<iframe title="Sluice report" sandbox="allow-scripts" '
            f'style="width: 100%; height: 720px; border: 0" srcdoc="{html.escape(page)}">'
            "</iframe>"
        )


def _make(kind: type[_Record], fields: dict[str, Any], **replaced: object) -> _Record:
    names = (each.name for each in dataclasses.fields(kind))  # type: ignore[arg-type]
    known = fields | replaced
    return kind(**{name: known[name] for name in names})


def _finding(fields: dict[str, Any]) -> Finding:
    site = fields["site"] and _make(Site, fields["site"])
    return _make(Finding, fields, site=site, callers=[_make(Site, s) for s in fields["callers"]])


def _run(fields: dict[str, Any]) -> Run:
    phases = [
        _make(Phase, phase, parts={part: phase[part] for part in _PARTS})
        for phase in fields["time"]
    ]
    account = _make(
        Account,
        fields,
        phases=phases,
        loop=fields["loop"] and _make(Loop, fields["loop"]),
        top_kernels=[_make(Kernel, kernel) for kernel in fields["top_kernels"]],
    )
    return _make(Run, fields, account=account if phases or account.top_kernels else None)


def report(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Report:
    """Runs `sluice report` on recordings, other profilers' files, or folders of them."""
    inputs = [os.fsdecode(each) for each in (path, *more)]
    for name in inputs:
        os.stat(name)
    inputs = [os.path.join(os.curdir, name) if name.startswith("-") else name for name in inputs]
    with tempfile.TemporaryDirectory(prefix="sluice-") as folder:
        data, page = Path(folder, "report.json"), Path(folder, "report.html")
        command = [installed("bin/sluice"), "report", "--json", str(data), "--html", str(page)]
        ran = subprocess.run(
            [*command, *inputs],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if ran.returncode != 0:
            message = ran.stderr.strip() or f"sluice report ended with status {ran.returncode}"
            raise ValueError(message) if ran.returncode == 2 else Error(message, "command_failed")
        fields = json.loads(data.read_bytes())
        return _make(
            Report,
            fields,
            findings=[_finding(each) for each in fields["findings"]],
            runs=[_run(each) for each in fields["runs"]],
            json=fields,
            html=page.read_text("utf-8", "replace"),
            text=ran.stdout,
        )
