"""Build and run Mojo test programs."""

from rune_py.testing.discover import find_tests
from rune_py.testing.junit import JUNIT as JUNIT
from rune_py.testing.junit import write_junit
from rune_py.testing.runner import Outcome, run_tests
from rune_py.testing.sanitizer import SANITIZERS as SANITIZERS

__all__ = ["Outcome", "find_tests", "run_tests", "write_junit"]
