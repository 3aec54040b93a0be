"""Text and tables as Markdown."""

import re


def plain(text: str) -> str:
    """Escapes text so that Markdown shows it as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|#$~&!])", r"\\\1", " ".join(text.split()))


def table(rows: list[list[str]], padding: str = "") -> str:
    """Writes rows as a table, or nothing if they are only a header. `padding` follows each cell."""
    if len(rows) <= 1:
        return ""
    lines = [[plain(cell) + padding for cell in row] for row in rows]
    lines.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
