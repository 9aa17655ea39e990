"""`_rune`, the subpackage that Rune adds to a library.

ops.py, ops.pyi     the library's kernels and ops, and their types
torch.py, jax.py    `operator`, as in `rune_py`
calling/, _cuda/    with _errors.py, a vendored copy, so that the library does not need Rune
pickles.py          the function that the library's pickles name
bundle/             what `rune-py bundle --python` makes
"""

import os
from collections.abc import Iterable
from pathlib import Path
from string import Template

from rune_py.build import BuildOptions
from rune_py.bundle import bundled_code, create_python_bundle
from rune_py.calling import Declaration
from rune_py.project import Project
from rune_py.target import DEFAULT_ARCH
from rune_py.wheel.stubs import ops_stub, package_stub

SUBPACKAGE = "_rune"
GENERATED_HEADER = "# Written by Rune. Do not edit.\n"

_TEMPLATES = Path(__file__).with_name("templates")
_RUNE_PY = Path(__file__).parents[1]
_VENDORED_FILES = ("calling/*.py", "_cuda/*.py", "_errors.py", "pickles.py")


def write_subpackage(project: Project, package: str, folder: Path) -> None:
    """Build the project's modules and write `_rune` at `folder`. `package` is "NAME VERSION"."""
    bundle = folder / "bundle"
    # Build front ends pass no options to a hatchling hook, so `--host` is an environment variable.
    options = BuildOptions(project=project, host=os.environ.get("RUNE_HOST") or None)
    create_python_bundle((), bundle, options, archs=wheel_archs(project))
    _, built = bundled_code(bundle)
    shipped = dict.fromkeys(code.declaration for code in built.values())
    texts = python_files("wheel", shipped, ".calling.", package=package)
    files = {name: text.encode() for name, text in texts.items()}
    files["NOTICE"] = (_TEMPLATES / "NOTICE").read_bytes()
    copied = (path for pattern in _VENDORED_FILES for path in _RUNE_PY.glob(pattern))
    files |= {str(path.relative_to(_RUNE_PY)): path.read_bytes() for path in copied}
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def wheel_archs(project: Project) -> tuple[str, ...]:
    """The project's architectures, or the default. The build machine's GPU must not matter."""
    return project.arch or (DEFAULT_ARCH,)


def python_files(
    template: str, declarations: Iterable[Declaration], import_prefix: str, **values: str
) -> dict[str, str]:
    """Generate the Python files of `_rune`.

    `import_prefix` precedes `torch` and `jax` in the imports of `operator`. `values` fill the
    template.
    """
    parts = [(_TEMPLATES / f"{name}.py.in").read_text("utf-8") for name in (template, "common")]
    literals = {name: ascii(value) for name, value in values.items()}
    is_vendored = import_prefix.startswith(".")
    texts = {
        "__init__.pyi": package_stub("._errors" if is_vendored else "rune_py"),
        "ops.py": "from . import _lazy_hooks\n\n__getattr__, __dir__ = _lazy_hooks(globals())\n",
        "ops.pyi": ops_stub(declarations, ".calling" if is_vendored else "rune_py.interop"),
        "torch.py": f"from {import_prefix}torch import check as check, operator as operator\n",
        "jax.py": f"from {import_prefix}jax import operator as operator\n",
    }
    init = Template("".join(parts)).substitute(literals)
    return {"__init__.py": init} | {name: GENERATED_HEADER + text for name, text in texts.items()}
