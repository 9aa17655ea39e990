# /// script
# requires-python = ">=3.11"
# dependencies = ["cupy-cuda13x==14.2.0", "platformdirs", "pyelftools", "torch==2.11.0"]
# ///
"""Run the benchmarks on this machine's GPU. Start it in the folder that pack.py made."""

import argparse
import datetime
import json
import subprocess
from pathlib import Path
from typing import Any

import blocks
import cases
import torch
from native import HERE
from timing import alternate

from rune_py import RuneError, _outputs

SCHEMA = 1
CASES = blocks.CASES | cases.CASES
RESULTS = _outputs.Kind("a file of results", _outputs.starts_with(rb'\{\s*"schema".*"card": '))


def measure(name: str) -> dict[str, Any]:
    torch.manual_seed(0)
    case = CASES[name]()
    torch.cuda.synchronize()
    mine, theirs = alternate(
        case.ours,
        case.peer,
        is_host_bound=case.unit.endswith("/ms"),
        on_device=case.clock == "device",
    )
    case.check()
    result = {
        "name": name,
        "peer_name": case.peer_name,
        "unit": case.unit,
        "clock": case.clock,
        "ours": case.amount / mine.median,
        "peer": case.amount / theirs.median,
        "ratio": theirs.median / mine.median,
        "our_seconds": mine.samples,
        "peer_seconds": theirs.samples,
    }
    line = "{name:<42}{ours:>9.1f} {unit:<8} {peer_name:<16}{peer:>9.1f}   ratio {ratio:.3f}"
    print(line.format_map(result), flush=True)
    return result


def describe_machine() -> dict[str, Any]:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return {
        "date": datetime.date.today().isoformat(),
        "card": torch.cuda.get_device_name(),
        "driver": subprocess.check_output(query, text=True).split()[0],
        "torch": torch.__version__,
        **json.loads((HERE / "source.json").read_text()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("-o", "--output", type=Path, default=HERE / "results.json")
    args = parser.parse_args()
    try:
        _outputs.require_replaceable(args.output, RESULTS)
    except RuneError as error:
        parser.error(error.message)
    if not torch.cuda.is_available():
        parser.exit(2, "The benchmarks need an NVIDIA GPU, and PyTorch finds none.\n")
    names = [name for name in CASES if any(word in name for word in args.words or [""])]
    if not names:
        parser.error(f"no case matches; they are: {'; '.join(CASES)}")
    document = {"schema": SCHEMA, **describe_machine(), "results": list(map(measure, names))}
    with _outputs.writing(args.output, RESULTS) as file:
        file.write(json.dumps(document, indent=1).encode() + b"\n")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
