"""Write docs/reference.md. `mojo doc` describes Rune's own names, and the imports give the rest."""

import json
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

from rune_py.build import BuildOptions, document, plan_build
from rune_py.project import MojoSource

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
PACKAGE = PAGE.parents[1] / "rune/gpu"
# `mojo doc` leaves a package's private files out, so each is named.
KERNELS = """core/markers core/numbers elementwise/add elementwise/lists elementwise/transform
reduce/columns reduce/extremes reduce/reduce reduce/sum rows/dispatch rows/row scan/scan scan/select
segments/dispatch segments/segments sort/dispatch matmul/arguments matmul/dispatch
matmul/gated matmul/scaled"""
TILE = """kernel launch block any_tile register shared pipeline steps writer buffer dot softmax grid
sequences mask interval mainloop target"""
MODULES = """copy queue launch bench vectors shape tensor tensor_list random graph _measurement
_block _block_extremes _launching/device"""
HEAD = """\
# Reference

<!-- Made by `./pixiw run docs`. Edit the docstrings under rune/gpu. -->

Every name that `rune.gpu` and its modules export. Rune's own come first. The
[re-exported names](#re-exported-names) are MAX's or the standard library's, and Modular documents
each under the module shown.
"""


def imports(text: str) -> list[tuple[str, list[str]]]:
    found = (each for each in MojoSource(text.encode()).imports if each.is_top_level)
    by_module = groupby(found, lambda each: each.module)
    return [(module, [each.alias for each in group]) for module, group in by_module]


def own_declarations() -> dict[str, Any]:
    """Map each public name under rune/gpu to its documentation."""
    files = MODULES.split()
    files += [f"math/{path.stem}" for path in sorted(PACKAGE.glob("math/[!_]*.mojo"))]
    files += [f"kernels/_{name}" for name in KERNELS.split()]
    files += [f"tile/_{name}" for name in TILE.split()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        modules = dict(zip(files, pool.map(documented, files), strict=True))
    return {
        ("block." if name.startswith("_block") else "") + declaration["name"]: declaration
        for name, module in modules.items()
        for kind in ("functions", "structs", "traits", "aliases")
        for declaration in module[kind]
    }


def documented(name: str) -> dict[str, Any]:
    plan = plan_build(PACKAGE / f"{name}.mojo", BuildOptions(arch="sm_80"))
    module: dict[str, Any] = json.loads(document(plan))["decl"]
    return module


def describe(declaration: dict[str, Any], heading: str = "### ") -> Iterator[str]:
    yield f"\n{heading}{declaration['name']}"
    for form in declaration.get("overloads", [declaration]):
        # The compiler spells out what it infers, which nobody writes.
        inferred = r"(, )?Engine=\w+\.Engine, [^\]]*|\.values\b"
        signature = form.get("signature", f"trait {form['name']}")
        signature = re.sub(inferred, "", signature).replace("[]", "")
        signature = signature.replace("SIMD[*?, *?]", "SIMD").replace("= SIMD()", "= 0")
        signature = signature.replace("DeviceContextBase", "DeviceContext")
        signature = re.sub(r"ref\[Imm\w+AnyOrigin\] | = \*\?", "", signature)
        signature = re.sub(r"Int\(16\) if .*? else Int\(32\)", "...", signature)
        yield f"\n```text\n{signature}\n```\n"
        yield f"{form['summary']} {form['description']}".strip()
        parts = [*form.get("parameters", []), *form.get("args", [])]
        rows = [(part["name"], part["description"]) for part in parts if part["description"]]
        rows += [(field["name"], field["summary"]) for field in form.get("fields", [])]
        if rows:
            yield "\n" + "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in rows)
        if returned := (form.get("returns") or {}).get("doc"):
            yield f"\nReturns: {returned.strip()}"
        if raised := form.get("raisesDoc"):
            yield f"\nRaises: {raised.strip()}"
    for method in declaration.get("functions", []):
        if method["name"] in ("__init__", "__getitem__", "__setitem__") or not method[
            "name"
        ].startswith("_"):
            forms = [form for form in method["overloads"] if form["summary"]]
            if forms:
                yield from describe(method | {"overloads": forms}, f"#### {declaration['name']}.")


def reexports(title: str, text: str) -> Iterator[str]:
    for module, names in imports(text):
        if not module.startswith("."):
            yield f"| {title} | {', '.join(f'`{name}`' for name in names)} | `{module}` |"
            title = ""


def render() -> str:
    lines, declarations = [HEAD.rstrip()], own_declarations()
    facade = (PACKAGE / "__init__.mojo").read_text()
    for title, path in (
        ("rune.gpu", ""),
        ("rune.gpu.tile", "tile"),
        ("rune.gpu.kernels", "kernels"),
    ):
        lines.append(f"\n## {title}")
        for module, names in imports((PACKAGE / path / "__init__.mojo").read_text()):
            if module.startswith(".") and module != ".":
                lines += [line for name in names for line in describe(declarations[name])]
        if not path:
            for name in ("reduce", "scan", "broadcast", "max", "min"):
                lines += describe(declarations[f"block.{name}"], "### block.")
    lines.append("\n## Re-exported names\n\n| subject | names | from |\n|---|---|---|")
    for section in facade.split("\n# ")[1:]:
        lines += reexports(section.partition("\n")[0], section)
    for module in ("warp", "block"):
        lines += reexports(f"`rune.gpu.{module}`", (PACKAGE / f"{module}.mojo").read_text())
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(render())
    elif render() != PAGE.read_text():
        sys.exit(f"{PAGE} is out of date: run `./pixiw run docs`")
