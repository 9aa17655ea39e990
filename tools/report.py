"""Generate the tables of docs/performance.md and README.md from the results in benchmarks/."""

import argparse
import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matmul_chart

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks"
README, PAGE, CHART = ROOT / "README.md", ROOT / "docs/performance.md", ROOT / "docs/matmul.svg"
# The rows of the README's table, by their titles in performance.md.
HEADLINE = (
    "attention, heads of 128, causal",
    "attention, heads of 128",
    "attention's gradient, heads of 128, causal",
    "attention's gradient, heads of 128",
    "matmul bfloat16, random shapes",
    "matmul float32, random shapes",
    "matmul FP8, a scale for each tensor",
    "matmul FP8, a scale for each row",
    "gated matmul, SwiGLU",
    "RMSNorm and gradients",
    "sum",
    "scan",
    "sort pairs",
)
MATMUL_TITLES = {
    "bf16": "matmul bfloat16",
    "fp32": "matmul float32",
    "fused": "matmul, bias, GELU",
    "fp8": "matmul FP8, a scale for each tensor",
    "fp8 rows": "matmul FP8, a scale for each row",
    "gated": "gated matmul, SwiGLU",
    "gated, saving": "gated matmul, saving both products",
}
SPREAD_TITLES = {"ratios": "random shapes", "ratios_apart": "interleaved"}
Document = dict[str, Any]
Result = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One measured ratio. Cases with the same title and peer share a row."""

    title: str
    peer: str
    ratio: float
    size: str


def read(name: str) -> Document:
    path = RESULTS / name
    document: Document = json.loads(path.read_text(encoding="utf-8"))
    if document["schema"] != 1:
        raise SystemExit(f"{path} has schema {document['schema']}, and this reads schema 1")
    return document


def is_call_rate(result: Result) -> bool:
    return bool(result["unit"].endswith("/ms"))


def kernel_cases(document: Document) -> Iterable[Case]:
    for result in document["results"]:
        if not is_call_rate(result):
            title, _, size = result["name"].removesuffix(", against pinned").partition(", ")
            if result.get("clock", "host") == "host":
                title += ", host clock"
            yield Case(title, result["peer_name"], result["ratio"], size)


def fixed_matmul_cases(document: Document) -> Iterable[Case]:
    for result in document["results"]:
        if not is_call_rate(result):
            group, title = result["group"], MATMUL_TITLES[result["group"]]
            # cuBLAS has no fast kernel for these, so they would inflate the mean.
            if group == "bf16" and not result["is_aligned"]:
                title += ", unaligned"
            peer = "cuBLAS" if group in ("bf16", "fp32") else result["peer_name"]
            yield Case(title, peer, result["ratio"], result["name"].partition(", ")[2])


def tile_cases(document: Document) -> Iterable[Case]:
    for result in document["results"]:
        title, _, length = result["name"].partition(": ")
        yield Case(title, result["peer_name"], result["ratio"], length)


def random_matmul_cases(document: Document) -> Iterable[Case]:
    """For each class of shapes, the file names only the worst one back to back."""
    for result in document["results"]:
        dtype, _, shapes = result["name"].partition(", ")
        for key, title in SPREAD_TITLES.items():
            worst = result["worst_shape"] if key == "ratios" else f"class: {shapes}"
            for ratio in result.get(key, "").split():
                yield Case(f"matmul {dtype}, {title}", "cuBLAS", float(ratio), worst)


def summarize(cases: Iterable[Case]) -> list[dict[str, str]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.title, case.peer].append(case)
    rows = []
    for (title, peer), group in groups.items():
        ratios = [case.ratio for case in group]
        rows.append(
            {
                "kernel": title,
                "compared with": peer,
                "cases": str(len(group)),
                "mean": f"{statistics.geometric_mean(ratios):.2f}",
                "best": f"{max(ratios):.2f}",
                "worst": f"{min(ratios):.2f}",
                "worst case": min(group, key=lambda case: case.ratio).size,
            }
        )
    return rows


def overheads(document: Document) -> list[dict[str, str]]:
    return [
        {
            "call": re.sub(r" rate|, against Mojo", "", result["name"]),
            "µs": f"{1e3 / result['ours']:.1f}",
            "compared with": result["peer_name"],
            "its µs": f"{1e3 / result['peer']:.1f}",
        }
        for result in filter(is_call_rate, document["results"])
    ]


def table(rows: Sequence[dict[str, str]], columns: Sequence[str] = ()) -> str:
    columns = columns or list(rows[0])
    rule = "|".join("--:" if re.fullmatch(r"[\d.]+", rows[0][name]) else "---" for name in columns)
    heading, *body = (
        f"| {' | '.join(cells)} |"
        for cells in [columns, *([row[name] for name in columns] for row in rows)]
    )
    return "\n".join([heading, f"|{rule}|", *body])


def with_machines(tables: Iterable[tuple[Document, list[dict[str, str]]]]) -> str:
    """One table for each machine that the rows were measured on."""
    line = "{card}, driver {driver}, built for {arch} with Mojo {mojo}, PyTorch {torch}."
    by_machine: dict[str, list[dict[str, str]]] = defaultdict(list)
    for document, rows in tables:
        if rows:
            by_machine[line.format_map(document)] += rows
    return "\n\n".join(f"{machine}\n\n{table(rows)}" for machine, rows in by_machine.items())


def headline(tables: Iterable[tuple[Document, list[dict[str, str]]]]) -> str:
    chosen = [
        row | {"GPU": document["card"].removeprefix("NVIDIA ")}
        for document, rows in tables
        for row in rows
        if row["kernel"] in HEADLINE
    ]
    chosen.sort(key=lambda row: HEADLINE.index(row["kernel"]))
    return table(chosen, ["kernel", "compared with", "mean", "worst", "GPU"])


def filled(page: Path, **sections: str) -> str:
    """Return the page, with new text between each section's pair of HTML comments."""
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        start, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
        if start not in text or end not in text:
            raise SystemExit(f"{page} lacks the comments that mark its section '{name}'")
        text = f"{text.partition(start)[0]}{start}{content}\n{end}{text.partition(end)[2]}"
    return text


def generate() -> dict[Path, str]:
    results, matmul, spread = map(read, ["results.json", "matmul.json", "spread.json"])
    # A folder of results from Rune 0.1.0 has none for tiles.
    tiles = [read(path.name) for path in RESULTS.glob("tiles.json")]
    kernels = results, summarize(kernel_cases(results))
    fixed_shapes = matmul, summarize(fixed_matmul_cases(matmul))
    random_shapes = spread, summarize(random_matmul_cases(spread))
    on_tiles = [(each, summarize(tile_cases(each))) for each in tiles]
    return {
        README: filled(
            README, headline=headline([*on_tiles, fixed_shapes, random_shapes, kernels])
        ),
        PAGE: filled(
            PAGE,
            kernels=with_machines([kernels]),
            matmul=with_machines([fixed_shapes, random_shapes]),
            tiles=with_machines(on_tiles),
            overhead=with_machines((each, overheads(each)) for each in (results, matmul)),
        ),
        CHART: matmul_chart.chart(matmul),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if they are out of date")
    check = parser.parse_args().check
    for path, text in generate().items():
        if not check:
            path.write_text(text, encoding="utf-8")
        elif text != path.read_text(encoding="utf-8"):
            parser.exit(1, f"{path} is out of date: run `./pixiw run docs`\n")
