"""Compiling bound functions into one library for each target."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rune_py import _files
from rune_py._parallel import in_parallel
from rune_py.binary import embedded_kernels, narrowest
from rune_py.build import carry_out
from rune_py.calling import Declaration, unsupported
from rune_py.interop.exports import Exports
from rune_py.interop.generate import Binding, glue_modules
from rune_py.interop.snapshot import Snapshot

# TVM FFI closes a library with its last function, and MAX's threads would outlive their code.
_NEVER_UNLOAD = "-znodelete"
# queue.mojo reads it.
_EXPORTS_OPS = "RUNE_EXPORTS_OPS=1"


def binding_of(
    snapshot: Snapshot, exports: Exports, declaration: Declaration, expression: str
) -> Binding:
    """Raise TypeError for a kernel with an argument that only the host has."""
    origin = exports.origins[declaration.name]
    # A pickle of Rune 0.1.0 has a declaration that says less.
    declaration = replace(exports.declarations[declaration.name], summary="")
    for slot in () if declaration.is_op else declaration.arguments:
        if slot.is_buffer or slot.held_type in ("Int", "UInt"):
            raise unsupported(declaration, slot)
    module = snapshot.module_name(origin.file)
    return Binding(declaration, expression, str(origin.file), module, origin.name)


def build_libraries(
    snapshot: Snapshot, bindings: Sequence[Binding], archs: Sequence[str], jobs: int | None = None
) -> dict[str, bytes]:
    """Map each target to a library with all of `bindings`."""
    glue, files = glue_modules(bindings), list(dict.fromkeys(Path(b.file) for b in bindings))
    has_op = any(binding.declaration.is_op for binding in bindings)

    def build_for(arch: str) -> tuple[str, bytes]:
        with _files.scratch_folder() as out, snapshot.planned(files, arch, glue) as plan:
            link = (*snapshot.link, _NEVER_UNLOAD) if has_op else ()
            defines = (*plan.defines, _EXPORTS_OPS) if has_op else plan.defines
            built = carry_out(replace(plan, link=link, defines=defines), out / "built.so").path
            target, code = str(narrowest(embedded_kernels(built)) or arch), built.read_bytes()
            return target, snapshot.with_original_paths(code) if plan.debug else code

    return dict(in_parallel(build_for, archs, jobs))
