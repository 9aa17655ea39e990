"""What earlier processes built from a module, kept in the build cache.

Compiler start-up dominates build time, so functions are built in batches. The history records those
batches, so that a later process requests the same library and hits the cache. It also records which
functions the last process used, so that an edit rebuilds them in one batch. It affects only speed.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from rune_py._codegen import Binding, Snapshot, function_names
from rune_py._util.values import from_json
from rune_py.build import recall, remember

_SCHEMA = 1

Batch = tuple[Binding, ...]


@dataclass(frozen=True)
class _Record:
    """`batches` were built from the sources whose hash is `version`."""

    version: str = ""
    batches: tuple[Batch, ...] = ()
    used: Batch = ()


class History:
    """Keyed by file names, function names and settings, so that it survives an edit or a copy."""

    def __init__(self, snapshot: Snapshot, archs: Sequence[str]) -> None:
        options = snapshot.options
        names = (sorted(map(str, snapshot.named)), sorted(function_names(snapshot)))
        self._key = ascii(("history", _SCHEMA, names, [*archs], options.defines, options.debug))
        self._version = hashlib.sha256(ascii(sorted(snapshot.files.items())).encode()).hexdigest()
        self._used: Batch = ()

    def used_before_an_edit(self) -> Batch:
        record = self._read()
        return record.used if record.version != self._version else ()

    def has_built(self) -> bool:
        return bool(self._batches(self._read()))

    def batch_with(self, binding: Binding) -> Batch:
        return next((batch for batch in self._batches(self._read()) if binding in batch), ())

    def note_built(self, batch: Batch) -> None:
        """Record `batch`, replacing any earlier batch that shares a function with it."""
        record = self._read()
        others = (known for known in self._batches(record) if not set(known) & set(batch))
        if batch not in self._batches(record):
            self._write(_Record(self._version, (*others, batch) if batch else (), record.used))

    def note_used(self, binding: Binding) -> None:
        self._used = tuple(dict.fromkeys((*self._used, binding)))
        record = self._read()
        if record.used != self._used:
            self._write(_Record(self._version, self._batches(record), self._used))

    def _batches(self, record: _Record) -> tuple[Batch, ...]:
        return record.batches if record.version == self._version else ()

    def _read(self) -> _Record:
        try:
            return from_json(_Record, json.loads(recall(self._key) or "{}"))
        except ValueError:
            return _Record()

    def _write(self, record: _Record) -> None:
        remember(self._key, json.dumps(asdict(record)).encode())
