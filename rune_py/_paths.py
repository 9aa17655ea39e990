"""Where Rune keeps things."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def cache_dir() -> Path:
    """The folder for toolchains and cached builds."""
    named = os.environ.get("RUNE_CACHE_DIR")
    return Path(named).absolute() if named else platformdirs.user_cache_path("rune")


def mojo_include_dir() -> Path:
    """The folder that holds the Mojo package `rune`: in the wheel, or else the checkout."""
    installed = _PACKAGE / "_mojo"
    return installed if installed.is_dir() else _PACKAGE.parent


def license_file() -> Path:
    return mojo_include_dir() / "LICENSE"
