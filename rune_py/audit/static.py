"""The static audit: judge a file, and all that it links, by reading them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rune_py.audit import portable as portable_rules
from rune_py.audit.closure import Dependency, resolve_closure
from rune_py.audit.elf import Elf, read_elf
from rune_py.audit.kernels import embedded_kernels, narrowest, runs_on
from rune_py.audit.policy import Policy, Role, load_policy
from rune_py.audit.report import FileFacts, Finding, Library, Report
from rune_py.toolchain.host import version_key

# `std.python` links nothing. It finds libpython at run time, through this variable.
_PYTHON_MARK = b"MOJO_PYTHON_LIBRARY"
_USERS_ROLES = ("own", "unknown")


def audit_files(
    paths: Sequence[Path],
    policy: Policy | None = None,
    *,
    portable: bool = False,
    library_path: Sequence[Path] = (),
) -> Report:
    """Audit programs and shared libraries without running them.

    `portable` adds the rules for files that go to other machines. `library_path` is searched as
    the loader searches LD_LIBRARY_PATH; the variable itself is ignored.
    """
    policy = policy or load_policy()
    audits = (_audit(read_elf(Path(path)), policy, portable, library_path) for path in paths)
    return sum(audits, Report())


def role_of(dependency: Dependency, policy: Policy) -> Role:
    """A forbidden library stays forbidden behind a symlink or under another file name."""
    roles = [policy.role(alias) for alias in dependency.aliases]
    return "forbidden" if "forbidden" in roles else roles[0]


def _audit(elf: Elf, policy: Policy, portable: bool, library_path: Sequence[Path]) -> Report:
    root = Dependency(elf.path.name, elf, None)
    closure = [(member, role_of(member, policy)) for member in resolve_closure(elf, library_path)]
    facts = _facts(elf, closure)
    findings = list(_kernel_findings(facts))
    for member, role in [(root, _root_role(root, policy)), *closure]:
        problems = [*_link_problems(member, role), *_content_problems(member, role, policy)]
        if portable and member.elf and role not in ("system", "forbidden"):
            problems += portable_rules.path_problems(member.elf)
            # Modular's libraries hold AVX-512 too, behind their own checks of the processor.
            if role in _USERS_ROLES:
                problems += portable_rules.instruction_problems(member.elf)
        chain = member.chain if member.loader else ()
        findings += [
            Finding(rule, "error", facts.path, message, remedy, chain)
            for rule, message, remedy in problems
        ]
    return Report(files=(facts,), findings=tuple(findings))


def _root_role(root: Dependency, policy: Policy) -> Role:
    role = role_of(root, policy)
    return "own" if role in ("unknown", "system") else role


def _facts(elf: Elf, closure: list[tuple[Dependency, Role]]) -> FileFacts:
    shipped = {m.elf.path.resolve(): m.elf for m, role in closure if m.elf and role != "system"}
    shipped[elf.path.resolve()] = elf
    versions = {version for file in shipped.values() for version in file.symbol_versions}
    own = [elf, *(m.elf for m, role in closure if m.elf and role in _USERS_ROLES)]
    kernels = tuple(dict.fromkeys(k for f in own for k in embedded_kernels(f.path.read_bytes())))
    return FileFacts(
        path=str(elf.path),
        kind="program" if elf.is_program else "library",
        size_bytes=elf.size,
        links=elf.needed,
        closure=tuple(_library(member, role) for member, role in closure),
        closure_bytes=sum(file.size for file in shipped.values()),
        glibc_floor=_floor(versions, "GLIBC_"),
        libstdcxx_floor=_floor(versions, "GLIBCXX_"),
        kernels=kernels,
        runs_on=runs_on(kernels),
    )


def _library(member: Dependency, role: Role) -> Library:
    if member.elf is None:
        return Library(member.name, role, None, 0, member.chain)
    return Library(member.name, role, str(member.elf.path.resolve()), member.elf.size, member.chain)


def _floor(versions: set[str], prefix: str) -> str | None:
    numbers = (version.removeprefix(prefix) for version in versions)
    dotted = [number for number in numbers if all(map(str.isdecimal, number.split(".")))]
    return max(dotted, key=version_key, default=None)


def _link_problems(member: Dependency, role: Role) -> Iterator[portable_rules.Problem]:
    if role == "forbidden":
        others = ", ".join(alias for alias in dict.fromkeys(member.aliases) if alias != member.name)
        yield (
            "forbidden-library",
            f"{member.name}{f' (really {others})' if others else ''} is forbidden",
            "Remove the import or linker flag that brings it in.",
        )
    elif role == "unknown":
        yield (
            "unknown-library",
            f"{member.name} is not in the policy",
            "Remove it, or list it under `own` or `system` in a policy file (--policy).",
        )
    if member.elf is None:
        yield (
            "missing-library",
            f"the loader would not find {member.name}",
            "Rebuild the file, or name the library's folder with --library-path.",
        )


def _content_problems(
    member: Dependency, role: Role, policy: Policy
) -> Iterator[portable_rules.Problem]:
    if member.elf is None or role not in _USERS_ROLES:
        return
    for needed in member.elf.needed:
        if policy.role(needed) == "runtime_support":
            yield (
                "direct-link",
                f"{member.name} links {needed}, which only Modular's runtime may",
                "Remove the linker flag that names it.",
            )
    if not policy.allow_python and _PYTHON_MARK in member.elf.path.read_bytes():
        yield (
            "loads-python",
            f"{member.name} would load Python at run time",
            "Remove the use of `std.python`.",
        )


def _kernel_findings(facts: FileFacts) -> Iterator[Finding]:
    if not facts.kernels:
        yield Finding(
            "no-kernels",
            "warning",
            facts.path,
            "it holds no GPU kernel",
            "If it should, build it with `rune-py build`, or with --target-accelerator.",
        )
    elif narrowest(facts.kernels) is None:
        targets = ", ".join(sorted({kernel.target for kernel in facts.kernels}))
        yield Finding(
            "mixed-targets",
            "warning",
            facts.path,
            f"no GPU runs all of its kernels, which are for {targets}",
            "Build it, and the libraries that it links, for one architecture.",
        )
