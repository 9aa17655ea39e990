"""Build, test, audit and ship Mojo GPU programs.

The public interface is the `__all__` of this package and of its subpackages.
The modules inside a subpackage are private.
"""

from rune_py._errors import CheckError, RuneError

__version__ = "0.1.0"

__all__ = ["CheckError", "RuneError", "__version__"]
