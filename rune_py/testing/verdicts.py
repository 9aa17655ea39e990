"""Finding PASS and FAIL lines in a test's output, of any length, as it arrives."""

import re

_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,40}m")
_VERDICT = re.compile(rb"[\r\n][ \t]*+(?:PASS(?=\s)|(FAIL(?:ED|URE)?\b[^\r\n]{0,200}))")
# Only the start of a line matters.
_KEPT_LINE_BYTES = 4096


class Verdicts:
    """`failure` is the first FAIL line. A line counts once its end has been read."""

    def __init__(self) -> None:
        self.passed = False
        self.failure = ""
        self._unfinished = b""

    def read(self, chunk: bytes) -> None:
        text = self._unfinished + chunk
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        lines, self._unfinished = text[:end], text[end : end + _KEPT_LINE_BYTES]
        if b"PASS" not in lines and b"FAIL" not in lines:
            return
        for failure in _VERDICT.findall(b"\n" + _COLOUR.sub(b"", lines)):
            self.passed |= not failure
            self.failure = self.failure or failure.decode(errors="replace")
