"""Auditing a bundle: its hashes, and every binary in it by the portable rules."""

import os
from collections.abc import Iterator
from pathlib import Path

from rune_py import _files
from rune_py.audit import Finding, Policy, Report, audit_files
from rune_py.audit.elf import is_elf
from rune_py.bundle.manifest import Manifest, list_files, read_manifest

_RESTORE = "Copy the bundle again from its source, or make it again."


def audit_bundle(bundle: Path, policy: Policy | None = None) -> Report:
    """Audit a bundle's folder. Its binaries are judged only if its files are as they were made."""
    bundle = Path(bundle)
    manifest = read_manifest(bundle)
    report = Report(findings=tuple(_integrity_findings(bundle, manifest)))
    if report.verdict == "fail":
        return report
    users = [entry for entry in manifest.entries if not entry.name.startswith("librune_")]
    builds = [build.path for entry in users for build in entry.builds]
    # Launchers and Rune's own libraries must pass too, but are not expected to hold kernels.
    helpers = [entry.path for entry in manifest.entries if entry.path not in builds]
    report += audit_files([bundle / path for path in builds], policy, portable=True)
    helped = audit_files([bundle / path for path in helpers], policy, portable=True)
    errors = [finding for finding in helped.findings if finding.severity == "error"]
    return report + Report(findings=(*errors, *_escapes(bundle, report)))


def _integrity_findings(bundle: Path, manifest: Manifest) -> Iterator[Finding]:
    for name, digest in manifest.files.items():
        path = bundle / name
        if not path.is_file():
            yield Finding("missing-file", "error", str(path), "it is missing", _RESTORE)
        elif _files.sha256(path) != digest:
            message = "its hash is not the one in the manifest"
            yield Finding("changed-file", "error", str(path), message, _RESTORE)
        elif name.startswith(("bin/", "libexec/")) and not os.access(path, os.X_OK):
            remedy = "Run `chmod +x` on it. A .tar.gz keeps permissions, where a .zip may not."
            yield Finding("not-executable", "error", str(path), "it is not executable", remedy)
    for name in list_files(bundle):
        if name not in manifest.files:
            # An added document is harmless, but the loader or the launcher might pick a binary.
            is_code = name.startswith("libexec/") or is_elf(bundle / name)
            yield Finding(
                "extra-file",
                "error" if is_code else "warning",
                str(bundle / name),
                "it is not in the manifest",
                "Remove it, unless it is a document that you added.",
            )


def _escapes(bundle: Path, report: Report) -> Iterator[Finding]:
    for facts in report.files:
        for library in facts.closure:
            inside = not library.path or Path(library.path).is_relative_to(bundle.resolve())
            if library.role != "system" and not inside:
                message = f"{library.name} comes from outside the bundle: {library.path}"
                yield Finding(
                    "outside-bundle", "error", facts.path, message, _RESTORE, library.chain
                )
