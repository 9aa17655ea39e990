"""Building a module's kernels all at once: for a bundle, so that `load` needs no toolchain."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._log import log
from rune_py._parallel import in_parallel
from rune_py._values import Paths, as_paths, listed
from rune_py.audit import Policy, load_policy
from rune_py.binary import AssemblyError
from rune_py.build import BuildError, BuildOptions, archs_for
from rune_py.bundle import Bundle, create_bundle, require_replaceable
from rune_py.bundle_format import CATALOG_NAME, FASTCALL_NAME, SUPPORT_NAME
from rune_py.interop.binding import bind, parse_binding, spell
from rune_py.interop.catalog import CATALOG_SCHEMA, Listing, compile_runtime
from rune_py.interop.declarations import Declaration
from rune_py.interop.exports import AMBIGUOUS
from rune_py.interop.glue import KernelSource
from rune_py.interop.kernel import Kernel
from rune_py.project import Project, find_project


@dataclass(frozen=True)
class Request:
    """What to build for Python, with the project's settings filled in.

    `bindings` are those that the project lists. It may list some for modules that were not named.
    """

    project: Project
    source: KernelSource
    archs: Sequence[str]
    bindings: Sequence[str]

    @classmethod
    def read(cls, sources: Paths, options: BuildOptions, archs: Sequence[str]) -> "Request":
        named = as_paths(sources)
        project = options.project or find_project(*named[:1])
        targets = [
            arch or options.arch_for(project) for arch in archs_for(listed(archs), options, project)
        ]
        source = KernelSource.read(
            named or project.python_modules, replace(options, project=project)
        )
        known = source.exports.declarations
        bindings = [t for t in project.python_bindings if not named or parse_binding(t)[0] in known]
        return cls(project, source, targets, bindings)

    def build(
        self, wanted: Mapping[str, Declaration], jobs: int | None
    ) -> dict[str, dict[str, bytes]]:
        """Map each bound kernel that builds to its library for each target."""

        def build_one(expression: str) -> dict[str, bytes]:
            declaration = wanted[expression]
            if expression not in self.source.exports.helpers:
                return self.source.build(declaration, expression, self.archs)
            try:
                return self.source.build(declaration, expression, self.archs, assembled=True)
            except (BuildError, AssemblyError):
                log.warning("leaving out the imported %s, which is not a kernel", expression)
                return {}

        builds = zip(wanted, in_parallel(build_one, list(wanted), jobs), strict=True)
        return {expression: code for expression, code in builds if code}


def create_python_bundle(
    source: Paths,
    output: Path,
    options: BuildOptions | None = None,
    *,
    kernels: Sequence[str] = (),
    archs: Sequence[str] = (),
    policy: Policy | None = None,
    license_file: Path | None = None,
    jobs: int | None = None,
) -> Bundle:
    """Build each kernel that needs no parameter, and those in `kernels`: "scale[int8, 4]".

    `source` is a Mojo file, a package, or several. With none, it is the project's modules.
    `kernels`, `archs` and `policy` default to the project's too.
    """
    require_replaceable(Path(output))
    request = Request.read(source, options or BuildOptions(), archs)
    declarations = request.source.exports.declarations
    wanted = ready_kernels(declarations) | bound_kernels(
        declarations, listed(kernels) or request.bindings
    )
    for declaration in declarations.values():
        if declaration.obstacle.startswith(AMBIGUOUS):
            raise RuneError(f"{declaration.name} cannot be bundled: {declaration.obstacle}")
        if not declaration.obstacle and declaration not in wanted.values():
            log.warning("leaving out %s: bind its parameters with --kernel", declaration.name)

    runtime = compile_runtime(request.source.snapshot.options)
    files = {name: runtime.files[name] for name in (SUPPORT_NAME, FASTCALL_NAME)}
    builds: dict[str, dict[str, str]] = {}
    for number, (expression, compiled) in enumerate(request.build(wanted, jobs).items()):
        try:
            Kernel(wanted[expression], compiled, runtime)
        except TypeError as error:
            log.warning("leaving out %s", error)
            continue
        for target, code in compiled.items():
            name = f"libkernel{number}_{wanted[expression].name}_{target}.so"
            files[name] = code
            builds.setdefault(expression, {})[target] = f"lib/{name}"
    if not builds:
        raise RuneError("there is no kernel to bundle", "Name a parametric one with --kernel.")
    listing = Listing(
        tuple(declarations.values()), tuple(f"lib/{n}" for n in runtime.files), builds
    )
    text = _files.to_json({"schema": CATALOG_SCHEMA, **asdict(listing)})
    with _files.scratch_folder() as scratch:
        for name, code in files.items():
            (scratch / name).write_bytes(code)
        return create_bundle(
            [scratch / name for name in files],
            output,
            BuildOptions(project=Project(root=scratch)),
            policy=policy or load_policy(request.project.policy),
            license_file=license_file,
            extra_files={CATALOG_NAME: text.encode()},
        )


def ready_kernels(declarations: Mapping[str, Declaration]) -> dict[str, Declaration]:
    return {spell(found, {}): found for found in declarations.values() if found.is_ready}


def bound_kernels(
    declarations: Mapping[str, Declaration], bindings: Sequence[str]
) -> dict[str, Declaration]:
    """Map each text such as "scale[int8, 4]", as Mojo spells it, to its function."""
    possible = {name: found for name, found in declarations.items() if not found.obstacle}
    bound = {}
    for name, values in map(parse_binding, bindings):
        if name not in possible:
            raise RuneError(f"there is no kernel {name!r}; there are: {', '.join(possible)}")
        try:
            bound[spell(possible[name], bind(possible[name], (), values, {}))] = possible[name]
        except TypeError as error:
            raise RuneError(str(error)) from None
    return bound
