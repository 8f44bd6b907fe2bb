"""Bar and line charts. pygal draws the shapes, and the page's style sheet colours them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from markupsafe import Markup

from orchestrator.report.figures import Value
from orchestrator.report.page import HUES, shortened

MAX_CATEGORIES, MAX_SERIES, MAX_POINTS = 60, 16, 500
_WIDTH = 440
_MAX_TICKS = 6
_SVG = "{http://www.w3.org/2000/svg}"


def bars(section: Mapping[str, Any]) -> dict[str, Any]:
    import pygal

    series = _series(section)
    categories = list(dict.fromkeys(key for values in series.values() for key in values))
    shown = categories[:MAX_CATEGORIES][::-1]  # pygal draws from the bottom up
    rows = len(shown) * (14 + 15 * len(series))
    chart = _chart(pygal.HorizontalBar, series, section["format"], height=rows + 44)
    chart.x_labels = [shortened(category, 24) for category in shown]
    for name, values in series.items():
        chart.add("", [_bar(name, category, values.get(category)) for category in shown])
    classes = [f"hue-{n % HUES}" for n in range(len(series))]
    return _drawn(section, chart, classes, series, categories[:MAX_POINTS], MAX_CATEGORIES)


def lines(section: Mapping[str, Any]) -> dict[str, Any]:
    import pygal

    series = _series(section)
    xs = sorted({x for values in series.values() for x in values if x is not None})
    chart = _chart(pygal.XY, series, section["format"], height=250, dots_size=3)
    even = len(xs) <= _MAX_TICKS and all(x == int(x) for x in xs) and xs and xs[-1] - xs[0] <= 8
    ticks = xs if even or not xs else _ticks(xs[0], xs[-1])
    chart.x_labels = [{"value": x, "label": f"{x:,g}"} for x in ticks]
    classes = []
    for n, (name, values) in enumerate(series.items()):
        points = [(x, values[x]) for x in xs if x in values and values[x].value is not None]
        points = points[:: math.ceil(len(points) / MAX_POINTS) or 1]
        bounded = [(x, point) for x, point in points if point.interval]
        # pygal has no intervals for XY charts, so each is a closed line, which the sheet fills.
        band = [(x, p.low) for x, p in bounded] + [(x, p.high) for x, p in reversed(bounded)]
        chart.add("", band, show_dots=False)
        chart.add(
            "", [{"value": (x, p.value), "tooltip": _tip(name, f"{x:,g}", p)} for x, p in points]
        )
        classes += [f"hue-{n % HUES} band", f"hue-{n % HUES}"]
    return _drawn(section, chart, classes, series, xs[:MAX_POINTS], MAX_POINTS)


def _series(section: Mapping[str, Any]) -> dict[str, dict[Any, Value]]:
    return {
        name: {key: Value.of(cell, section["format"]) for key, cell in dict(values).items()}
        for name, values in list(section["series"].items())[:MAX_SERIES]
    }


def _bar(name: str, category: str, value: Value | None) -> dict[str, Any] | None:
    if value is None or value.value is None:
        return None
    bar = {"value": value.value, "tooltip": _tip(name, category, value)}
    return bar | {"ci": {"low": value.low, "high": value.high}} if value.interval else bar


def _tip(name: str, place: str, value: Value) -> str:
    return shortened(f"{name}, {place}: {value.in_full}", 300)


def _chart(kind: Any, series: Mapping[str, Mapping[Any, Value]], format: str, **more: Any) -> Any:
    from pygal.style import Style

    numbers = [n for values in series.values() for value in values.values() for n in value.extent]
    ticks = _ticks(min([0, *numbers]), max([0, *numbers]))
    chart = kind(
        width=_WIDTH,
        margin=4,
        margin_right=14,
        css=[],
        js=[],
        show_legend=False,
        truncate_label=-1,
        range=(ticks[0], ticks[-1]),
        style=Style(label_font_size=11, major_label_font_size=11),
        **more,
    )
    percent = format == "percent"
    chart.y_labels = [
        {"value": tick, "label": f"{tick * 100:g}%" if percent else f"{tick:,.10g}"}
        for tick in ticks
    ]
    return chart


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that cover the range."""
    high = high if high > low else low + 1
    unit = 10.0 ** math.floor(math.log10((high - low) / _MAX_TICKS))
    step = next(m * unit for m in (1, 2, 5, 10) if (high - low) / (m * unit) <= _MAX_TICKS)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return [n * step for n in range(first, last + 1)]


def _drawn(
    section: Mapping[str, Any],
    chart: Any,
    classes: Sequence[str],
    series: Mapping[str, Mapping[Any, Value]],
    keys: Sequence[Any],
    most_keys: int,
) -> dict[str, Any]:
    values = [value for one in series.values() for value in one.values()]
    empty = all(value.value is None for value in values)
    too_many = max(map(len, series.values()), default=0) > most_keys
    return {
        "svg": None if empty else _svg(chart, classes),
        "series": series,
        "keys": keys,
        "hues": HUES,
        "partial": too_many or len(section["series"]) > MAX_SERIES,
        "has_intervals": any(value.interval for value in values),
    }


def _svg(chart: Any, classes: Sequence[str]) -> Markup:
    """The drawing alone, without pygal's script, styles and hidden notes."""
    root = ElementTree.fromstring(chart.render())
    for element in list(root.iter()):
        element.tag = element.tag.removeprefix(_SVG)
    for parent in list(root.iter()):
        for child in list(parent):
            names = child.get("class", "").split()
            title = child.tag == "title" and (parent is root or parent.get("class") == "guides")
            if title or child.tag in ("defs", "desc") or {"background", "tooltip"} & set(names):
                parent.remove(child)
            elif "series" in names:
                child.set("class", f"series {classes[int(names[1].removeprefix('serie-'))]}")
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": "chart", "aria-hidden": "true"}
    return Markup(ElementTree.tostring(root, encoding="unicode"))
