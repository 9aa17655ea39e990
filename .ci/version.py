"""Print Rune's version. Given a git tag, fail unless the tag names that version."""

import sys

from rune_py import __version__

if sys.argv[1:] not in ([], [f"v{__version__}"]):
    sys.exit(f"The tag is {sys.argv[1]}, but rune_py/__init__.py says {__version__}.")
print(__version__)
