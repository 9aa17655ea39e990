"""What an audit found. report.schema.json describes the same, as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from rune_py.audit.kernels import Kernel
from rune_py.audit.policy import Role

Severity = Literal["error", "inconclusive", "warning"]
Verdict = Literal["pass", "fail", "inconclusive"]

_SCHEMA = 1


@dataclass(frozen=True)
class Finding:
    """One broken rule. `chain` leads from the audited file to the library at fault."""

    rule: str
    severity: Severity
    file: str
    message: str
    remedy: str
    chain: tuple[str, ...] = ()


@dataclass(frozen=True)
class Library:
    """A member of a file's closure. `path` is None if the loader would not find it."""

    name: str
    role: Role
    path: str | None
    size_bytes: int
    chain: tuple[str, ...]


@dataclass(frozen=True)
class FileFacts:
    """What reading a file shows. `closure_bytes` and the floors leave out system libraries."""

    path: str
    kind: Literal["program", "library"]
    size_bytes: int
    links: tuple[str, ...]
    closure: tuple[Library, ...]
    closure_bytes: int
    glibc_floor: str | None
    libstdcxx_floor: str | None
    kernels: tuple[Kernel, ...]
    runs_on: tuple[str, ...]


@dataclass(frozen=True)
class TraceFacts:
    """What a run shows. `exit_status` is None if the program did not exit by itself."""

    subject: str
    exit_status: int | None
    opened_driver: bool
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    """The facts and findings of an audit. Reports add up with `+`."""

    files: tuple[FileFacts, ...] = ()
    traces: tuple[TraceFacts, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __add__(self, other: "Report") -> "Report":
        return Report(
            self.files + other.files, self.traces + other.traces, self.findings + other.findings
        )

    @property
    def verdict(self) -> Verdict:
        severities = {finding.severity for finding in self.findings}
        if "error" in severities:
            return "fail"
        return "inconclusive" if "inconclusive" in severities else "pass"

    def renamed(self, names: Mapping[str, str]) -> "Report":
        """Replace temporary files and folders by the names that the user knows."""

        def rename(path: str) -> str:
            for old, new in names.items():
                if path == old or path.startswith(f"{old}/"):
                    return new + path.removeprefix(old)
            return path

        def rename_file(facts: FileFacts) -> FileFacts:
            closure = (replace(lib, path=lib.path and rename(lib.path)) for lib in facts.closure)
            return replace(facts, path=rename(facts.path), closure=tuple(closure))

        return Report(
            tuple(map(rename_file, self.files)),
            tuple(replace(trace, subject=rename(trace.subject)) for trace in self.traces),
            tuple(replace(finding, file=rename(finding.file)) for finding in self.findings),
        )

    def to_dict(self) -> dict[str, Any]:
        return {"schema": _SCHEMA, "verdict": self.verdict, **asdict(self)}
