"""The static audit: judge a file, and all that it links, by reading them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rune_py._errors import RuneError
from rune_py._values import Paths, as_paths
from rune_py.audit import portable as portable_rules
from rune_py.audit.policy import Policy, Role, is_driver, load_policy, may_travel
from rune_py.audit.report import FileFacts, Finding, Library, Problem, Report, Severity
from rune_py.binary import (
    Dependency,
    Elf,
    Kernel,
    NotLinkedError,
    Unread,
    exported_symbols,
    glibc_floor,
    holds,
    libstdcxx_floor,
    named_libraries,
    narrowest,
    read_elf,
    read_gpu_code,
    resolve_closure,
    runs_on,
    unknown_versions,
)
from rune_py.bundle_format import is_launcher

# `std.python` links nothing. It finds libpython at run time, through this variable.
_PYTHON_MARK = b"MOJO_PYTHON_LIBRARY"
_USERS_ROLES = ("own", "unknown")


def audit_files(
    paths: Paths, policy: Policy | None = None, *, portable: bool = False, library_path: Paths = ()
) -> Report:
    """Audit programs and shared libraries without running them.

    `portable` adds the rules for files that go to other machines. `library_path` is searched as
    the loader searches LD_LIBRARY_PATH; the variable itself is ignored.
    """
    policy, folders = policy or load_policy(), as_paths(library_path)
    audits = (_audit(read_elf(path), policy, portable, folders) for path in as_paths(paths))
    return sum(audits, Report())


def audit_found(
    paths: Paths, policy: Policy | None = None, *, portable: bool = False, library_path: Paths = ()
) -> Report:
    """Audit files that nobody named. One that cannot be read is a finding, and not an error."""
    report = Report()
    for path in as_paths(paths):
        try:
            report += audit_files(path, policy, portable=portable, library_path=library_path)
        except RuneError as error:
            severity: Severity = "warning" if isinstance(error, NotLinkedError) else "inconclusive"
            remedy = error.hint or "Remove it, or name the other files."
            finding = Finding("not-read", severity, str(path), error.message, remedy)
            report += Report(findings=(finding,))
    return report


def _role(dependency: Dependency, policy: Policy) -> Role:
    """A forbidden library stays forbidden behind a symlink or under another file name."""
    roles = [policy.role(alias) for alias in dependency.aliases]
    if "forbidden" in roles:
        return "forbidden"
    is_linked = any(Path(name).name in policy.linked for name in dependency.chain[1:])
    return (
        "own" if roles[0] == "unknown" and is_linked and may_travel(dependency.name) else roles[0]
    )


def _audit(elf: Elf, policy: Policy, portable: bool, library_path: Sequence[Path]) -> Report:
    root = Dependency(elf.path.name, elf, None)
    libraries = resolve_closure(elf, library_path, is_leaf=_is_driver)
    closure = [(member, _role(member, policy)) for member in libraries]
    problems: list[tuple[Dependency, Problem]] = []
    kernels: dict[Kernel, None] = {}
    opens: dict[str, None] = {}
    for member, role in [(root, _root_role(root, policy)), *closure]:
        found = list(_link_problems(member, role))
        if member.elf and role in _USERS_ROLES:
            held, unread = read_gpu_code(member.elf.path)
            named = named_libraries(member.elf)
            kernels |= dict.fromkeys(() if member.alternate else held)
            opens |= dict.fromkeys(named)
            found += _content_problems(member.name, member.elf, policy)
            found += _unread_problems(member.name, unread)
            found += _open_problems(member.name, named, policy, libraries)
        if portable and member.elf and role not in ("system", "forbidden"):
            found += portable_rules.path_problems(member.elf)
            found += portable_rules.driver_problems(member)
            # Modular's libraries hold AVX-512 too, behind their own checks of the processor.
            if role in _USERS_ROLES:
                found += portable_rules.instruction_problems(member.elf)
                found += portable_rules.kernel_problems(member.elf)
        problems += [(member, problem) for problem in found]

    used = [(member, role) for member, role in closure if not member.alternate]
    shipped = {m.elf.path.resolve(): m.elf for m, role in used if m.elf and role != "system"}
    shipped[elf.path.resolve()] = elf
    versions = {version for file in shipped.values() for version in file.symbol_versions}
    facts = FileFacts(
        path=str(elf.path),
        kind="program" if elf.is_program else "library",
        size_bytes=elf.size,
        links=elf.needed,
        closure=tuple(_library(member, role) for member, role in used),
        closure_bytes=sum(file.size for file in shipped.values()),
        glibc_floor=glibc_floor(versions),
        libstdcxx_floor=libstdcxx_floor(versions),
        kernels=tuple(kernels),
        runs_on=runs_on(list(kernels)),
        opens=tuple(opens),
    )
    overall = [(root, problem) for problem in _overall_problems(elf, facts, versions)]
    findings = (
        Finding(rule, severity, facts.path, message, remedy, member.chain if member.loader else ())
        for member, (rule, severity, message, remedy) in [*overall, *problems]
    )
    return Report(files=(facts,), findings=tuple(findings))


def _is_driver(member: Dependency) -> bool:
    return is_driver(member.name) and all(map(is_driver, member.aliases))


def _root_role(root: Dependency, policy: Policy) -> Role:
    role = _role(root, policy)
    return "own" if role in ("unknown", "system") else role


def _library(member: Dependency, role: Role) -> Library:
    if member.elf is None:
        return Library(member.name, role, None, 0, member.chain)
    return Library(member.name, role, str(member.elf.path.resolve()), member.elf.size, member.chain)


def _link_problems(member: Dependency, role: Role) -> Iterator[Problem]:
    if role == "forbidden":
        others = ", ".join(alias for alias in dict.fromkeys(member.aliases) if alias != member.name)
        yield (
            "forbidden-library",
            "error",
            f"{member.name}{f' (really {others})' if others else ''} is forbidden",
            "Remove the import or linker flag that brings it in.",
        )
    elif role == "unknown":
        yield (
            "unknown-library",
            "error",
            f"{member.name} is not in the policy",
            "Remove it, name it under `link` in rune.toml, or list it under `own` or `system` in a "
            "policy file (--policy).",
        )
    # The driver comes with the machine that runs the program, and the one that builds needs none.
    if member.elf is None and ("/" in member.name or not is_driver(member.name)):
        yield (
            "missing-library",
            "error",
            f"the loader would not find {member.name}",
            "Rebuild the file, or name the library's folder with --library-path.",
        )


def _content_problems(name: str, elf: Elf, policy: Policy) -> Iterator[Problem]:
    for needed in elf.needed:
        if policy.role(needed) == "runtime_support":
            yield (
                "direct-link",
                "error",
                f"{name} links {needed}, which only Modular's runtime may",
                "Remove the linker flag that names it.",
            )
    if not policy.allow_python and holds(elf.path, _PYTHON_MARK) and not _is_extension(elf):
        message = f"{name} would load Python at run time"
        yield "loads-python", "error", message, "Remove the use of `std.python`."


def _is_extension(elf: Elf) -> bool:
    """Python loads an extension module, and not the other way round."""
    symbols = () if elf.is_program else exported_symbols(elf.path)
    return any(symbol.startswith("PyInit_") for symbol in symbols)


def _unread_problems(name: str, unread: Sequence[Unread]) -> Iterator[Problem]:
    if damaged := [code.what for code in unread if code.damaged]:
        message = f"{name} holds GPU code that Rune cannot read: {damaged[0]}"
        yield "unread-kernels", "inconclusive", message, "Copy or build it again."
    if packed := [code.what for code in unread if not code.damaged]:
        message = f"{name} holds kernels that are not counted or checked: {', '.join(packed[:20])}"
        yield "unread-kernels", "warning", message, "Give nvcc --no-compress to have them read."


def _open_problems(
    name: str, named: Sequence[str], policy: Policy, linked: Sequence[Dependency]
) -> Iterator[Problem]:
    for library in named:
        role = policy.role(library)
        if role == "forbidden":
            message = f"{name} names {library}, which is forbidden, to open it at run time"
            yield "forbidden-library", "error", message, "Remove the code that loads it."
        elif role != "system" and all(member.name != library for member in linked):
            yield (
                "opens-library",
                "warning",
                f"{name} may open at run time: {library}",
                "Make sure that the target machine has it, or name it among the files to bundle. "
                "`--trace` shows what a run opens.",
            )


def _overall_problems(elf: Elf, facts: FileFacts, versions: set[str]) -> Iterator[Problem]:
    targets = ", ".join(sorted({kernel.target for kernel in facts.kernels}))
    if is_launcher(elf.path):
        yield (
            "launcher-only",
            "error",
            "it is only a bundle's launcher, and the programs that it starts are elsewhere",
            "Use the whole bundle. Link to a launcher, since a copy of it cannot run.",
        )
    elif not facts.kernels:
        remedy = "If it should, build it with `rune-py build`, or with --target-accelerator."
        yield "no-kernels", "warning", "it holds no GPU kernel that Rune can read", remedy
    elif any(kernel.format == "amdgpu" for kernel in facts.kernels):
        message = f"it holds kernels for AMD's GPUs, and its targets are {targets}"
        yield "other-vendor", "warning", message, "Rune bundles only for NVIDIA's GPUs."
    elif narrowest(facts.kernels) is None:
        message = f"no GPU runs all of its kernels, which are for {targets}"
        remedy = "Build it, and the libraries that it links, for one architecture."
        yield "mixed-targets", "warning", message, remedy
    if unknown := unknown_versions(versions):
        message = f"its glibc floor may be too low, since it also needs {', '.join(unknown)}"
        yield "unknown-floor", "warning", message, "Build it on an older distribution."
