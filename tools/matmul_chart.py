"""Draw docs/matmul.svg: one bar for each shape in matmul.json."""

import math
import statistics
from typing import Any
from xml.sax.saxutils import escape

Result = dict[str, Any]
TITLES = {
    "bf16": "bfloat16, over cuBLAS",
    "fp32": "float32, over cuBLAS",
    "fused": "bias and GELU fused, over torch.compile",
    "fp8": "FP8 with a scale for each tensor, over torch._scaled_mm",
    "fp8 rows": "FP8 with a scale for each row, over torch._scaled_mm",
    "gated": "SwiGLU fused, over torch.compile",
    "gated, saving": "SwiGLU fused, saving both products, over torch.compile",
}
# In pixels: where the ratio 1 lies, the length of a doubling, and the height of a row.
LEVEL, DOUBLING, ROW = 470, 170, 16
WIDTH, LONGEST_BAR = 760, 230


def chart(document: dict[str, Any]) -> str:
    """Bars start at a ratio of 1, on a logarithmic scale, and are clipped at LONGEST_BAR."""
    parts, top = [], 0
    for group, title in TITLES.items():
        results = [result for result in document["results"] if result.get("group") == group]
        if not results:
            continue
        top += 2 * ROW
        parts.append(_text(12, top, f"{title}, on an {document['card']}", 'font-weight="bold"'))
        parts.append(f'<path d="M{LEVEL} {top + 3}v{ROW * len(results) + 2}" stroke="#222"/>')
        for result in results:
            top += ROW
            parts += _bar(result, top)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + ROW}" '
        'font-family="sans-serif" font-size="12" fill="#222">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>", ""])


def _bar(result: Result, top: int) -> list[str]:
    length = min(round(DOUBLING * math.log2(result["ratio"])), LONGEST_BAR)
    colour = "#3b6ea5" if length >= 0 else "#c0392b"
    microseconds = 1e6 * statistics.median(result["our_seconds"])
    return [
        _text(12, top, result.get("kind", "")),
        _text(80, top, result["name"].partition(", ")[2]),
        _text(400, top, f"{microseconds:,.1f} µs", 'text-anchor="end"'),
        f'<rect x="{LEVEL + min(length, 0)}" y="{top - 11}" width="{abs(length)}" height="12" '
        f'fill="{colour}"/>',
        _text(LEVEL + max(length, 0) + 6, top, f"{result['ratio']:.2f}"),
    ]


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
