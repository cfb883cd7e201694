"""Markdown tables, and their marked places in a page."""

from collections.abc import Sequence
from pathlib import Path


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def gigabytes(count: float) -> str:
    return f"{count / 1e9:.2f} GB"


def publish(page: Path, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`, or add it at the end."""
    opening, closing = f"<!-- {name} -->\n", "<!-- end -->\n"
    before, found, rest = (page.read_text() if page.exists() else "").partition(opening)
    heading = "" if found else f"\n## {name}\n\n"
    page.write_text(f"{before}{heading}{opening}{text}\n{closing}{rest.partition(closing)[2]}")
