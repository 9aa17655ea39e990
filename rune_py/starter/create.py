"""Writing the starter project."""

import os
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._paths import mojo_include_dir
from rune_py.project import read_settings

_TEMPLATES = {
    "README.md": "README.md",
    "kernels.mojo": "kernels.mojo",
    "main.mojo": "main.mojo",
    "rune.toml": "rune.toml",
    "tests/test_saxpy.mojo": "check.mojo",
}


def create_project(folder: Path) -> list[Path]:
    """Write a kernel, a program and a test into `folder`, unless one of their names is taken."""
    folder = Path(folder)
    here = Path(__file__).parent
    texts = {name: (here / source).read_text("utf-8") for name, source in _TEMPLATES.items()}
    texts[".gitignore"] = "/build/\n/dist/\n"
    include = [str(mojo_include_dir()), str(folder.resolve())]
    texts[".vscode/settings.json"] = _files.to_json({"mojo.lsp.includeDirs": include})
    # These are conveniences. A folder from `git init` or `pixi init` may have its own.
    for name in ("README.md", ".gitignore"):
        if os.path.lexists(folder / name):
            del texts[name]
    if read_settings(folder):
        del texts["rune.toml"]

    paths = [folder / name for name in texts]
    parents = dict.fromkeys(path.parent for path in paths)
    taken = [
        *filter(os.path.lexists, paths),
        *(p for p in parents if os.path.lexists(p) and not p.is_dir()),
    ]
    if taken:
        raise RuneError(
            f"nothing was written, since these exist: {', '.join(map(str, taken))}",
            "Choose another folder.",
        )
    for path, text in zip(paths, texts.values(), strict=True):
        _files.write_text(path, text)
    return paths
