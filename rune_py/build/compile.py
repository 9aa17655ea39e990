"""Running the compiler on a build plan, through the cache."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py._util import fs, output_guard
from rune_py._util.log import log
from rune_py.build import cache
from rune_py.build.edits import watching
from rune_py.build.imports import Sources, read_sources
from rune_py.build.key import cache_key
from rune_py.build.options import BuildOptions
from rune_py.build.plan import BuildPlan, plan_build
from rune_py.project import MojoSource
from rune_py.toolchain import (
    Toolchain,
    current_pins,
    old_sysroot_flags,
    require_architecture,
    run_compiler,
)

# An ELF file whose type is a program or a shared library.
BINARY = output_guard.Kind(
    "a built program", output_guard.starts_with(rb"\x7fELF.{12}[\x02\x03]\0"), executable=True
)


@dataclass(frozen=True)
class Artifact:
    """A built file. `cached` says that the compiler did not have to run."""

    source: Path
    path: Path
    arch: str
    toolchain: Toolchain
    cached: bool
    warnings: str


def build(source: Path, output: Path, options: BuildOptions | None = None) -> Artifact:
    """Compile `source` to `output`. A failed build leaves `output` as it was."""
    output_guard.require_replaceable(Path(output), BINARY)
    return build_from_plan(plan_build(source, options), Path(output))


def build_from_plan(plan: BuildPlan, output: Path, *, rebuild: bool = False) -> Artifact:
    """With `rebuild`, the compiler runs even if the cache has the result."""
    built, cached = _compile(plan, ["build", *plan.flags()], links=True, rebuild=rebuild)
    with output_guard.writing(output, BINARY) as file:
        file.write(built.content)
    return Artifact(plan.source, output, plan.arch, plan.toolchain, cached, built.warnings)


def document(plan: BuildPlan, *, checks_bodies: bool = True) -> bytes:
    """Return the JSON output of `mojo doc` for the plan's source.

    Unless it `checks_bodies`, that may be from an earlier version with the same signatures.
    """
    if not checks_bodies and (known := cache.recall(_outline_key(plan))):
        return known
    built, cached = _compile(plan, ["doc"], links=False)
    if not cached:
        cache.remember(_outline_key(plan), built.content)
    return built.content


def _outline_key(plan: BuildPlan) -> str:
    """Rune's own files are many and do not change, so they count whole."""
    sources = sources_of(plan)
    files = {
        path: text if "/rune/gpu/" in str(path) else MojoSource(text).outline.encode()
        for path, text in sources.files.items()
    }
    return cache_key(plan, replace(sources, files=files), ["outline"])


def llvm_ir(plan: BuildPlan) -> str:
    """Return the host code as unoptimised LLVM IR."""
    flags = replace(plan, shared=False).flags()
    return _compile(plan, ["build", "--emit=llvm", *flags], links=False)[0].content.decode()


def object_file(plan: BuildPlan) -> bytes:
    """Return the source's exports as an object file, for another plan's `objects`."""
    flags = replace(plan, shared=False, reproducible=False).flags()
    flags = flags[: flags.index("-Xlinker")] if "-Xlinker" in flags else flags
    return _compile(plan, ["build", "--emit=object", *flags], links=False)[0].content


def sources_of(plan: BuildPlan) -> Sources:
    return read_sources(plan.source, plan.folders, plan.toolchain.package_names())


def _compile(
    plan: BuildPlan, command: list[str], *, links: bool, rebuild: bool = False
) -> tuple[cache.Built, bool]:
    """Return the compiler's output, and whether the cache had it."""
    sources = sources_of(plan)
    key = cache_key(plan, sources, command)
    if not rebuild and (built := cache.fetch(key)):
        return built, True
    require_architecture(plan.toolchain, plan.arch)
    source = plan.source
    shown = os.path.relpath(source) if source.is_relative_to(Path.cwd()) else source.name
    log.info("Compiling %s for %s", shown, plan.arch)
    with fs.scratch_folder() as scratch, watching(sources) as was_edited:
        started = scratch.stat().st_ctime_ns
        output, depfile = scratch / "out" / plan.output_name, scratch / "linked.d"
        output.parent.mkdir()
        arguments = [
            *command,
            *(word for f in plan.folders for word in ("-I", str(f))),
            "-o",
            str(output),
        ]
        if links:
            linker = old_sysroot_flags(plan.host, current_pins().glibc)
            linker += [f"--dependency-file={depfile}"]
            for number, content in enumerate(plan.objects):
                (path := scratch / f"{number}.o").write_bytes(content)
                # The compiler links MAX's runtime only if the source itself calls it.
                linker += [str(path), str(plan.toolchain.gpu_runtime)]
            arguments += [word for flag in linker for word in ("-Xlinker", flag)]
        if plan.strip and command[0] == "build":
            arguments.append(f"-strip-file-prefix={plan.anchor}")
        warnings = run_compiler(
            plan.toolchain,
            source,
            arguments,
            scratch=scratch,
            searched=plan.searched,
            timeout=plan.timeout,
            verbose=plan.verbose,
        )
        built = cache.Built(output.read_bytes(), warnings)
        linked = _linked_files(depfile) if links else []
        # If a source was edited during the build, the compiler may have read either version, so the
        # output is not cached. The key is recomputed to catch an edit made before the watch began.
        has_same_key = source.is_file() and key == cache_key(plan, sources_of(plan), command)
        is_unchanged = has_same_key and not was_edited()
        if is_unchanged and all(path.stat().st_ctime_ns < started for path in linked):
            cache.store(key, built, linked)
    return built, False


def _linked_files(depfile: Path) -> list[Path]:
    """Read the linker's Makefile-style dependency file. Only some linkers escape the names."""
    lines = os.fsdecode(depfile.read_bytes()).splitlines()
    names = [line.removesuffix(":") for line in lines if line.endswith(":")]
    paths = (Path(form) for name in names for form in {name, re.sub(r"\\(.)", r"\1", name)})
    return [p.absolute() for p in paths if p.is_file() and not p.is_relative_to(depfile.parent)]
