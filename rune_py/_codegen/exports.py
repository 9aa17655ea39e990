"""The functions that a snapshot exports, under which names, and where each is defined.

`mojo doc` leaves out the names that a file imports, so this follows the imports itself.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rune_py._codegen.mojo_doc import read_declarations
from rune_py._codegen.snapshot import INIT, Snapshot
from rune_py._util.parallel import in_parallel
from rune_py.build import document
from rune_py.calling import Declaration
from rune_py.project import Import
from rune_py.target import DEFAULT_ARCH

AMBIGUOUS = "it is defined in both"


@dataclass(frozen=True)
class Origin:
    """Where a function is defined in a snapshot, and its name there."""

    file: Path
    name: str


@dataclass(frozen=True)
class Exports:
    """The exported functions, by name.

    `helpers` are the imported names that the importing file also uses. Those may be host functions.
    """

    declarations: dict[str, Declaration]
    origins: dict[str, Origin]
    helpers: frozenset[str]

    def may_be_internal(self, declaration: Declaration) -> bool:
        """Whether a function may never have been meant for Python, and so need not build."""
        return declaration.name in self.helpers or declaration.runs_on == "DeviceContext"


def read_exports(snapshot: Snapshot, *, checks_bodies: bool = True) -> Exports:
    exported: dict[str, list[Origin]] = {}
    helpers = set()
    # A name from a file that the caller named shadows the same name in a package's other modules.
    for is_named in (True, False):
        shadowing = set(exported)
        for file in (file for file, named in snapshot.named.items() if named == is_named):
            used = snapshot.source(file).identifiers
            for name, origin in _visible_functions(snapshot, file, set()).items():
                if name not in shadowing and name[0] != "_" and (is_named or origin.file == file):
                    exported[name] = list(dict.fromkeys([*exported.get(name, []), origin]))
                    helpers |= {name} if origin.file != file and name in used else set()

    named = [file for file, is_named in snapshot.named.items() if is_named]
    files = list(dict.fromkeys([*named, *(o.file for found in exported.values() for o in found)]))
    read = partial(_declared, snapshot, checks_bodies=checks_bodies)
    declared = dict(zip(files, in_parallel(read, files, None), strict=True))
    declarations, origins = {}, {}
    for name, found in exported.items():
        # A file that is both named and imported has two places in the snapshot.
        distinct = {(snapshot.original(o.file), o.name): o for o in found}.values()
        known = {o: declared[o.file][o.name] for o in distinct if o.name in declared[o.file]}
        kernels = [origin for origin in known if known[origin].is_op or not known[origin].obstacle]
        for origin in (kernels or list(known))[:1]:
            declarations[name], origins[name] = replace(known[origin], name=name), origin
        if len(kernels) > 1:
            places = " and ".join(str(snapshot.original(origin.file)) for origin in kernels)
            declarations[name] = replace(declarations[name], obstacle=f"{AMBIGUOUS} {places}")
    return Exports(declarations, origins, frozenset(helpers))


def function_names(snapshot: Snapshot) -> list[str]:
    """The functions that the named files define. It does not need the compiler."""
    return [f.name for file in snapshot.named for f in snapshot.source(file).top_level_functions]


def defined_functions(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Yield (module, name) for every top-level function, with the module as Mojo mangles it."""
    for file in (file for file in snapshot.files if file.suffix == ".mojo"):
        module = snapshot.module_name(file) + (".__init__" if file.name == INIT else "")
        yield from ((module, f.name) for f in snapshot.source(file).top_level_functions)


def _declared(snapshot: Snapshot, file: Path, *, checks_bodies: bool) -> dict[str, Declaration]:
    with snapshot.planned([file], DEFAULT_ARCH) as plan:
        return read_declarations(json.loads(document(plan, checks_bodies=checks_bodies)))


def _visible_functions(snapshot: Snapshot, file: Path, visiting: set[Path]) -> dict[str, Origin]:
    """Map the name of each function that a file defines or imports to its definition."""
    if file in visiting:
        return {}
    source = snapshot.source(file)
    imports = [each for each in source.imports if each.module and each.is_top_level]
    by_module: dict[str, dict[str, Origin]] = {}
    names: dict[str, Origin] = {}
    for each in imports:
        if each.module not in by_module:
            module = _project_module(snapshot, file, each)
            by_module[each.module] = (
                _visible_functions(snapshot, module, visiting | {file}) if module else {}
            )
        offered = by_module[each.module]
        if each.name == "*":
            names = {name: origin for name, origin in offered.items() if name[0] != "_"} | names
        elif each.name in offered:
            names[each.alias] = offered[each.name]
    return names | {f.name: Origin(file, f.name) for f in source.top_level_functions}


def _project_module(snapshot: Snapshot, importer: Path, imported: Import) -> Path | None:
    """Return the source of an imported module, if it is part of the user's project."""
    parts = list(filter(None, imported.module.split(".")))
    if level := imported.level:
        top = importer.parents[level - 1] if level < len(importer.parts) else None
    else:
        top = snapshot.find(parts.pop(0)) if parts and parts[0] != "rune" else None
    if top is None or top.parent in snapshot.foreign:
        return None
    return snapshot.module_file(top.joinpath(*parts))
