"""How the benchmarks print what they measured."""

MAX_GROWTH = 1.5  # in cost a unit, at ten times the size; caches and noise stay below it


def figure(value: float | None, suffix: str = "") -> str:
    """About three significant digits, and never an exponent."""
    if value is None:
        return "-"
    return f"{value:,.{(value < 100) + (value < 10)}f}{suffix}"


def growth(small: float, large: float) -> str:
    return figure(large / small, "x") + (" GROWS" if large / small > MAX_GROWTH else "")


def markdown(rows: list[list[str]]) -> str:
    """The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
