"""Generating the Mojo code that selects a tuned op's config from the sizes of a call."""

from collections.abc import Callable
from dataclasses import dataclass

from rune_py.calling import Declaration

# The selector is exported so that it can be tested and timed with no GPU.
_CHOOSE = """

@export("rune_choose_{symbol}")
def _choose_{n}({sizes}) abi("C") -> Int:
    var nearest = _nearest.Nearest()
    {samples}
    return nearest.config_index
"""


@dataclass(frozen=True)
class SizeSource:
    """Where a size comes from: an argument's index and, for a tensor, an axis."""

    index: int
    axis: int | None

    def expression(self, declaration: Declaration) -> str:
        value, slot = f"_{self.index}[]", declaration.arguments[self.index]
        if slot.is_tensor:
            return f"{value}.size()" if self.axis is None else f"{value}.shape[{self.axis}]"
        if self.axis is not None:
            return f"Int({value}.dim[{self.axis}]())"
        return f"len({value})" if slot.is_array else f"Int({value})"


@dataclass(frozen=True)
class SizeDispatch:
    """Each of `samples` has a value for each of `sizes`, and its best binding in `configs`.

    `is_verified` means that the op was tuned on the architecture being built for, from the same
    source. In the methods, `n` is the index of the op's binding in wrappers.py.
    """

    sizes: tuple[SizeSource, ...]
    samples: tuple[tuple[int, ...], ...]
    configs: tuple[str, ...]
    is_verified: bool

    def aliases(self, n: int) -> dict[str, str]:
        """Map a Mojo alias to each distinct config."""
        return {f"_config_{n}_{k}": text for k, text in enumerate(dict.fromkeys(self.configs))}

    def definitions(self, n: int, scope: int, symbol: str) -> str:
        imports = f"\nfrom _rune_bound_{scope} import {', '.join(self.aliases(n))}\n"
        distinct = list(self.aliases(n).values())
        if len(distinct) == 1:
            return imports
        lines = []
        for sample, config in zip(self.samples, self.configs, strict=True):
            ratios = " * ".join(f"_nearest.ratio(_{i}, {size})" for i, size in enumerate(sample))
            lines.append(f"nearest.consider({distinct.index(config)}, {ratios or 1})")
        sizes = ", ".join(f"_{i}: Int" for i in range(len(self.sizes)))
        return imports + _CHOOSE.format(
            n=n, symbol=symbol, sizes=sizes, samples="\n    ".join(lines)
        )

    def branches(
        self, n: int, declaration: Declaration, run: Callable[[str], list[str]]
    ) -> list[str]:
        """`run` returns the statements that call a config, given its alias."""
        names = list(self.aliases(n))
        if len(names) == 1:
            return run(names[0])
        sizes = ", ".join(size.expression(declaration) for size in self.sizes)
        lines = [f"var config = _choose_{n}({sizes})"]
        for k, name in enumerate(names):
            lines += [f"{'elif' if k else 'if'} config == {k}:", *(f"    {s}" for s in run(name))]
        return lines
