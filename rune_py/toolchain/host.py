"""What the toolchain needs from this machine."""

import os
import platform
import shutil
from pathlib import Path

from rune_py._errors import RuneError


def glibc_version() -> str | None:
    """This machine's glibc version, or None with another C library."""
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ") or None
    except (ValueError, OSError):
        return None


def version_key(version: str) -> tuple[int, ...]:
    """Order dotted numbers, so that 2.9 comes before 2.34."""
    return tuple(int(part) for part in version.split("."))


def require_platform(glibc_needed: str) -> None:
    system = f"{platform.system()} {platform.machine()}"
    if system != "Linux x86_64":
        raise RuneError(f"Rune needs Linux on x86-64, and this is {system}")
    found = glibc_version()
    if found is None or version_key(found)[:2] < version_key(glibc_needed):
        raise RuneError(
            f"Mojo needs glibc {glibc_needed} or later, and this machine has {found or 'no glibc'}",
            "Use Ubuntu 22.04, Debian 12 or later, on this machine or in a container.",
        )


def require_c_compiler() -> Path:
    found = shutil.which("cc")
    if found is None:
        raise RuneError(
            "there is no C compiler (`cc`) on PATH, and Mojo links with it",
            "Install gcc: `apt install gcc`, `dnf install gcc` or `pixi add gcc`.",
        )
    return Path(found)
