"""Building the conda package with conda-build."""

import shutil
import tempfile
from pathlib import Path

from rune_py import _files, _process
from rune_py._errors import CheckError
from rune_py._log import log
from rune_py.release.checkout import find_checkout
from rune_py.release.contents import TOOLS_HINT, require_publishable

_SOURCE_FOLDERS = ("recipe", "rune", "rune_py")
_SOURCE_FILES = ("pyproject.toml", "README.md", "LICENSE", "NOTICE")
_OPTIONS = ("--override-channels", "--channel=conda-forge", "--no-anaconda-upload", "--quiet")


def build_package(folder: Path, checkout: Path | None = None) -> Path:
    """Build `rune-gpu` from a checkout, run the recipe's tests, and put it in `folder`.

    `checkout` defaults to the one that holds the current folder.
    """
    checkout = find_checkout(checkout)
    conda_build = _process.require_tool("conda-build", TOOLS_HINT)
    Path(folder).mkdir(parents=True, exist_ok=True)
    log.info("Building and testing the package with conda-build")
    with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
        # conda-build copies its whole source folder, and a checkout has gigabytes under .pixi.
        source, work = Path(scratch, "source"), Path(scratch, "work")
        for name in _SOURCE_FOLDERS:
            ignore = shutil.ignore_patterns("__pycache__", ".*")
            shutil.copytree(checkout / name, source / name, ignore=ignore)
        for name in _SOURCE_FILES:
            shutil.copyfile(checkout / name, source / name)
        _process.run(
            [conda_build, source / "recipe", *_OPTIONS, "--package-format=2", "--croot", work],
        ).require("conda-build failed", error=CheckError)
        built = next(work.glob("noarch/*.conda"))
        require_publishable(built)
        _files.copy_file(built, Path(folder, built.name))
    return Path(folder, built.name)
