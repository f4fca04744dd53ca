"""How each kind of figure is written. One that does not exist is an empty string."""

from crossgemm.results.statistics import Estimate


def amount(value: float | None) -> str:
    """Three significant digits, or all of those before the point."""
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def ratio(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}×" if value >= 0.001 else f"{value:.1e}×"


def brief_ratio(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if 0.005 <= value < 9.995 else amount(value)


def speedup(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    margin = "" if estimate.margin is None else f" ±{estimate.margin:.1%}"
    return ratio(estimate.value) + margin


def share(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"


def error(value: float | None) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.1e}" if value else "0"
