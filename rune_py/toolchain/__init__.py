"""The pinned Mojo toolchain: find it, install it, run it."""

from rune_py.toolchain.host import compile_helper as compile_helper
from rune_py.toolchain.install import install_toolchain
from rune_py.toolchain.layout import Toolchain
from rune_py.toolchain.locate import ensure_toolchain, find_toolchain

__all__ = ["Toolchain", "ensure_toolchain", "find_toolchain", "install_toolchain"]
