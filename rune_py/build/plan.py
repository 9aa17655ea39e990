"""Resolving build options and a project's settings into a fully specified build."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py._util.linker_flags import library_folders, linker_arguments
from rune_py._util.paths import absolute, mojo_include_dir
from rune_py.build.options import BuildOptions, checked_toolchain
from rune_py.project import Project, extension_name, find_project, is_program, require_source
from rune_py.target import HOST, Host, host_named
from rune_py.toolchain import Toolchain, toolchain_for

_SEARCH_PATH_BYTES = 1024


@dataclass(frozen=True, kw_only=True)
class BuildPlan:
    """`folders` is the import path, and `searched` is the part of it that errors list.

    A stripped output names its sources relative to `anchor`. `extension` is the name of the
    Python module that the source defines, if it is built as one. A `reproducible` output does not
    depend on the toolchain's location, once a bundle has replaced its RPATH. `objects` are the
    contents of object files to link.
    """

    source: Path
    toolchain: Toolchain
    arch: str
    host: Host
    cpu: str
    folders: tuple[Path, ...]
    searched: tuple[Path, ...]
    defines: tuple[str, ...]
    link: tuple[str, ...]
    shared: bool
    extension: str | None
    debug: bool
    strip: bool
    anchor: Path
    timeout: float
    verbose: bool
    reproducible: bool = False
    objects: tuple[bytes, ...] = ()

    @property
    def output_name(self) -> str:
        if self.extension:
            return f"{self.extension}.so"
        return f"lib{self.source.stem}.so" if self.shared else self.source.stem

    def flags(self) -> list[str]:
        """The flags of `mojo build`, apart from those that name a folder of sources."""
        flags = [f"--target-accelerator={self.arch}", f"--target-cpu={self.cpu}"]
        flags += [word for define in self.defines for word in ("-D", define)]
        flags += ["--emit=shared-lib"] if self.shared else []
        flags += ["--debug-level=line-tables"] if self.debug else []
        # The CUDA toolkit's stub libraries are for linking only, and must never be loaded.
        search = [f"-rpath={f}" for f in library_folders(self.link) if f.name != "stubs"]
        # RPATH, unlike RUNPATH, also applies to transitive dependencies.
        linker = [*self.link, *search, *(["--disable-new-dtags"] if search else [])]
        if self.host is not HOST:
            flags += [f"--target-triple={self.host.triple}"]
            # The sysroot may have no libstdc++, or an older glibc than Modular's libraries need.
            linker = [f"-rpath={self.toolchain.runtime_folder}", "--allow-shlib-undefined", *linker]
        linker += ["--strip-all"] if self.strip else []
        linker += ["--build-id=none", self._rpath_padding(search)] if self.reproducible else []
        return flags + [word for argument in linker for word in ("-Xlinker", argument)]

    def _rpath_padding(self, search: Sequence[str]) -> str:
        """Return an -rpath flag that pads the search path to a fixed length.

        The compiler adds the toolchain's lib folder, whose length would shift the rest of the file.
        The padding is that folder again, with trailing slashes.
        """
        own = str(self.toolchain.runtime_folder)
        entries = dict.fromkeys([own, *(flag.removeprefix("-rpath=") for flag in search)])
        used = len(os.fsencode(":".join([*entries, f"{own}/"])))
        return f"-rpath={own}/" + "/" * (-used % _SEARCH_PATH_BYTES)


def plan_build(source: Path, options: BuildOptions | None = None) -> BuildPlan:
    source, options = require_source(Path(source)), options or BuildOptions()
    project = options.project or find_project(source)
    arch, toolchain = options.arch_for(project), checked_toolchain(options)
    folders = import_path(options, project, toolchain)
    host = host_named(options.host)
    extension = extension_name(source)
    shared = options.shared or bool(extension and not is_program(source))
    # A define in the options overrides the project's define of the same name.
    defines = {text.partition("=")[0]: text for text in (*project.defines, *options.defines)}
    has_root = project.config and source.is_relative_to(project.root)
    return BuildPlan(
        source=source,
        toolchain=toolchain_for(toolchain, host),
        arch=arch,
        host=host,
        cpu=options.cpu or host.cpu,
        folders=folders,
        searched=tuple(
            f for f in dict.fromkeys([source.parent, *folders]) if _is_user_folder(f, project)
        ),
        defines=tuple(defines.values()),
        link=link_for(options, project),
        shared=shared,
        extension=extension if shared else None,
        debug=options.debug,
        strip=options.strip,
        anchor=project.root if has_root else source.parent,
        timeout=options.timeout,
        verbose=options.verbose,
    )


def plan_builds(sources: Iterable[Path], options: BuildOptions | None = None) -> list[BuildPlan]:
    """Check every source first, and look for the toolchain once."""
    sources, options = [require_source(Path(path)) for path in sources], options or BuildOptions()
    if sources:
        options = replace(options, toolchain=checked_toolchain(options))
    return [plan_build(source, options) for source in sources]


def link_for(options: BuildOptions, project: Project) -> tuple[str, ...]:
    """The options' linker arguments come first, so that their folders are searched first."""
    return (*linker_arguments(options.link, Path.cwd()), *project.link)


def archs_for(archs: Sequence[str], options: BuildOptions, project: Project) -> list[str | None]:
    """The architectures for a command that takes several. None means the local GPU's."""
    return list(archs or ([options.arch] if options.arch else project.arch)) or [None]


def import_path(options: BuildOptions, project: Project, toolchain: Toolchain) -> tuple[Path, ...]:
    folders = [absolute(folder) for folder in (*options.include, *project.include)]
    # A vendored copy of the `rune` package takes precedence. A folder merely named `rune` does not.
    has_copy = any((folder / "rune/__init__.mojo").is_file() for folder in folders)
    folders = folders if has_copy else [mojo_include_dir(), *folders]
    folders += [f for f in project.packages if f.resolve() != toolchain.packages]
    return tuple(dict.fromkeys(folders))


def _is_user_folder(folder: Path, project: Project) -> bool:
    return folder != mojo_include_dir() or folder in project.include
