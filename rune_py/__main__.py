"""`python -m rune_py` is `rune-py`."""

from rune_py.cli import main

main()
