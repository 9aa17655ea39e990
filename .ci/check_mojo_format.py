"""Check the format of the Mojo sources, or with --write, fix it.

`mojo format` only rewrites files, so the check formats copies.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
FOLDERS = ("rune", "tests", "examples", "benchmarks", "rune_py")


def main() -> int:
    sources = [path.relative_to(TOP) for name in FOLDERS for path in (TOP / name).rglob("*.mojo")]
    with tempfile.TemporaryDirectory() as scratch:
        for source in sources:
            Path(scratch, source).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(TOP / source, Path(scratch, source))
        subprocess.run(["mojo", "format", "--quiet", *sources], cwd=scratch, check=True)
        changed = [s for s in sources if Path(scratch, s).read_bytes() != (TOP / s).read_bytes()]
        if "--write" in sys.argv:
            for source in changed:
                shutil.copyfile(Path(scratch, source), TOP / source)
            return 0
    for source in changed:
        print(f"{source} is not formatted: run `./pixiw run format`")
    print(f"{len(sources) - len(changed)} of {len(sources)} Mojo files are formatted")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
