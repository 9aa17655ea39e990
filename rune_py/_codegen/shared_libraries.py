"""Compiling bound functions into one library for each target."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rune_py._codegen.context_stream import any_uses_context_stream, users_of_context_stream
from rune_py._codegen.dry_runs import stays_on_its_queue
from rune_py._codegen.exports import Exports, defined_functions
from rune_py._codegen.kernel_names import with_op_names, with_readable_names
from rune_py._codegen.size_dispatch import SizeDispatch
from rune_py._codegen.snapshot import Snapshot
from rune_py._codegen.wrappers import Binding, wrapper_modules
from rune_py._native import BRIDGE
from rune_py._util import fs
from rune_py._util.log import log
from rune_py._util.parallel import in_parallel
from rune_py.binary import embedded_kernels, narrowest
from rune_py.build import BuildError, BuildPlan, build_from_plan, llvm_ir, object_file
from rune_py.calling import Declaration, unsupported
from rune_py.target import DEFAULT_ARCH, arch_for_capability

# TVM FFI unloads a library when its last function is freed, while MAX's threads still run its code.
_NEVER_UNLOAD = "-znodelete"
# Each library must call the server that it was linked with, and not another library's.
_OWN_SERVER = "-Bsymbolic-functions"
_server_lock = threading.Lock()
# queue.mojo reads these.
_EXPORTS_OPS, _CALLERS_STREAM_ONLY = "RUNE_EXPORTS_OPS=1", "RUNE_CALLERS_STREAM_ONLY=1"


def binding_of(
    snapshot: Snapshot, exports: Exports, declaration: Declaration, expression: str
) -> Binding:
    """Raise TypeError for a kernel with an argument whose type exists only on the host."""
    origin = exports.origins[declaration.name]
    # Read the declaration again, since one from a pickle of Rune 0.1.0 lacks some fields.
    declaration = replace(exports.declarations[declaration.name], summary="")
    for slot in () if declaration.is_op else declaration.arguments:
        if slot.is_buffer or slot.is_list or slot.value_type in ("Int", "UInt"):
            raise unsupported(declaration, slot)
    module = snapshot.module_name(origin.file)
    return Binding(declaration, expression, str(origin.file), module, origin.name)


def build_libraries(
    snapshot: Snapshot, bindings: Sequence[Binding], archs: Sequence[str], jobs: int | None = None
) -> dict[str, bytes]:
    """Map each target to a library with all of `bindings`."""
    choices = {arch: _choices(snapshot, bindings, arch) for arch in archs}

    def build_for(arch: str) -> tuple[str, bytes]:
        try:
            return build_with(arch, choices[arch])
        except BuildError:
            verified = {b: choice for b, choice in choices[arch].items() if choice.is_verified}
            if verified == choices[arch]:
                raise
        built = build_with(arch, verified)
        log.warning(
            "parameters tuned on another GPU or an earlier source do not build for %s, so these "
            "use their defaults there: %s",
            arch,
            ", ".join(binding.expression for binding in choices[arch] if binding not in verified),
        )
        return built

    def build_with(arch: str, chosen: Mapping[Binding, SizeDispatch]) -> tuple[str, bytes]:
        with fs.scratch_folder() as out:
            built = _build(snapshot, bindings, chosen, arch, out / "built.so")
            kernels = embedded_kernels(built)
            target, symbols = str(narrowest(kernels) or arch), [kernel.name for kernel in kernels]
            code = with_readable_names(built.read_bytes(), symbols, defined_functions(snapshot))
            ops = {f"__tvm_ffi_{b.symbol}": b.name for b in bindings if b.declaration.is_op}
            code = with_op_names(code, symbols, ops)
            return target, snapshot.with_original_paths(code) if snapshot.options.debug else code

    return dict(in_parallel(build_for, archs, jobs))


class LocalLibraries(dict[str, bytes]):
    """A function's library for each target. A call on a new architecture adds one."""

    def __init__(
        self, built: Mapping[str, bytes], archs: Sequence[str], snapshot: Snapshot, binding: Binding
    ) -> None:
        super().__init__(built)
        self._archs, self._snapshot, self._binding = set(archs), snapshot, binding

    def build_for(self, capability: int) -> None:
        if (arch := arch_for_capability(capability)) not in self._archs:
            self.update(build_libraries(self._snapshot, [self._binding], [arch]))
            self._archs.add(arch)


def _build(
    snapshot: Snapshot,
    bindings: Sequence[Binding],
    chosen: Mapping[Binding, SizeDispatch],
    arch: str,
    output: Path,
) -> Path:
    """Build once, or again if an op turns out to use its context's stream (context_stream.py)."""
    files = list(dict.fromkeys(Path(binding.file) for binding in bindings))
    ops = [binding for binding in bindings if binding.declaration.is_op]
    forked = [binding for binding in ops if binding.declaration.runs_on != "Queue"]
    sources = [snapshot.source(file) for file in snapshot.files if file.suffix == ".mojo"]
    can_run_dry = not snapshot.link and stays_on_its_queue(
        sources, [op.declaration.name for op in ops]
    )

    @contextmanager
    def planned(*defines: str) -> Iterator[BuildPlan]:
        wrappers = wrapper_modules(bindings, chosen, forked, can_run_dry=can_run_dry)
        with snapshot.planned(files, arch, wrappers) as plan:
            if not ops:
                yield replace(plan, link=())
                return
            yield replace(
                plan,
                link=(*snapshot.link, _NEVER_UNLOAD, _OWN_SERVER),
                defines=(*plan.defines, _EXPORTS_OPS, *defines),
                objects=(_server(snapshot, files, (_EXPORTS_OPS, *defines)),),
            )

    if forked != ops:
        with planned(_CALLERS_STREAM_ONLY) as plan:
            if not forked and not any_uses_context_stream(build_from_plan(plan, output).path):
                return output
            if len(ops) == 1:
                forked = ops
            else:
                users = users_of_context_stream(llvm_ir(plan))
                forked = [binding for binding in ops if f"__tvm_ffi_{binding.symbol}" in users]
    with planned() as plan:
        return build_from_plan(plan, output).path


def _server(snapshot: Snapshot, files: Sequence[Path], defines: tuple[str, ...]) -> bytes:
    """It holds no kernel and none of the user's code, so the cache has it after the first op."""
    source = {"_rune_server": (BRIDGE / "server.mojo").read_text()}
    with _server_lock, snapshot.planned(files, DEFAULT_ARCH, source) as plan:
        return object_file(replace(plan, link=(), defines=defines))


def _choices(
    snapshot: Snapshot, bindings: Sequence[Binding], arch: str
) -> dict[Binding, SizeDispatch]:
    if not (tuned := snapshot.winners):
        return {}
    found = {b: tuned.choice(b, snapshot.original(Path(b.file)), arch) for b in bindings}
    return {binding: choice for binding, choice in found.items() if choice}
