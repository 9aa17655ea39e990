"""Building a loaded module's functions as Python asks for them, in few runs of the compiler."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rune_py._codegen import (
    Binding,
    LocalLibraries,
    Snapshot,
    binding_of,
    build_libraries,
    read_exports,
)
from rune_py._native import build_runtime, with_linked_libraries
from rune_py._util.parallel import in_parallel
from rune_py.build import BuildError
from rune_py.calling import Build, Declaration, Reduced, Runtime, format_binding, reduced
from rune_py.interop.build_history import Batch, History


class KernelSource:
    """Mojo files as they were when they were loaded, and what has been built from them.

    With `for_every_card`, a function is built for another architecture on its first call there.
    """

    # The default for pickles of Rune 0.1.0, which lack this attribute.
    _for_every_card = False

    def __init__(
        self, snapshot: Snapshot, archs: Sequence[str], *, for_every_card: bool = False
    ) -> None:
        self._snapshot, self._archs = snapshot, archs
        self._for_every_card = for_every_card
        self._history = History(self._snapshot, archs)
        self._built: dict[Binding, Build] = {}
        self._plain_misses = 0
        # Reading the declarations takes a run of the compiler, which the builds need not wait for.
        expected = self._history.used_before_an_edit()
        # If a build compiles the functions that were used, only a changed signature needs that run.
        checks_bodies = not (expected or self._history.has_built())
        steps: list[Callable[[], Any]] = [
            lambda: read_exports(self._snapshot, checks_bodies=checks_bodies),
            lambda: build_runtime(self._snapshot.options),
            lambda: self._try_to_build(expected),
        ]
        self.exports, runtime, libraries = in_parallel(lambda step: step(), steps, None)
        self.runtime: Runtime = runtime
        if expected and not libraries:
            self.exports = read_exports(self._snapshot)
        if expected:
            self._record(expected if libraries else (), libraries)

    def __reduce__(self) -> Reduced:
        """It unpickles as a `StoredSource`."""
        return reduced(
            "source",
            snapshot=self._snapshot.to_plain(),
            built={binding.expression: build for binding, build in self._built.items()},
            archs=list(self._archs),
            for_every_card=self._for_every_card,
        )

    def build(self, declaration: Declaration, expression: str, archs: Sequence[str]) -> Build:
        """`archs` is ignored: it is always the list that this source was created with."""
        wanted = binding_of(self._snapshot, self.exports, declaration, expression)
        if wanted not in self._built:
            batch = self._history.batch_with(wanted) or self._speculative_batch(wanted)
            libraries = self._try_to_build(batch) if len(batch) > 1 else {}
            if libraries:
                self._record(batch, libraries)
            else:
                self._build((wanted,))
        self._history.note_used(wanted)
        return self._built[wanted]

    def build_all(self, wanted: Mapping[str, Declaration]) -> None:
        """Build these bound functions together."""
        batch = [binding_of(self._snapshot, self.exports, d, text) for text, d in wanted.items()]
        if any(binding not in self._built for binding in batch):
            self._build(tuple(batch))

    def _speculative_batch(self, wanted: Binding) -> Batch:
        """On the second request for a function with no parameters, build all such functions."""
        self._plain_misses += not wanted.declaration.parameters
        if wanted.declaration.parameters or self._plain_misses != 2:
            return (wanted,)
        batch = [wanted]
        for found in self.exports.declarations.values():
            if not (self.exports.may_be_internal(found) or found.obstacle or found.parameters):
                try:
                    batch.append(
                        binding_of(self._snapshot, self.exports, found, format_binding(found, {}))
                    )
                except TypeError:
                    continue
        return tuple(binding for binding in dict.fromkeys(batch) if binding not in self._built)

    def _try_to_build(self, batch: Batch) -> dict[str, bytes]:
        """Return nothing on failure: the fault may be in a function that was never requested."""
        try:
            return build_libraries(self._snapshot, batch, self._archs) if batch else {}
        except BuildError:
            return {}

    def _build(self, batch: Batch) -> None:
        self._record(batch, build_libraries(self._snapshot, batch, self._archs))

    def _record(self, batch: Batch, libraries: Mapping[str, bytes]) -> None:
        runtime = self.runtime
        if self._snapshot.link and libraries:
            runtime = with_linked_libraries(runtime, list(libraries.values()))
        for binding in batch:
            if self._for_every_card:
                libraries = LocalLibraries(libraries, self._archs, self._snapshot, binding)
            self._built[binding] = Build(libraries, runtime, binding.symbol)
        self._history.note_built(batch)
