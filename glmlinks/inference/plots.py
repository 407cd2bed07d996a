"""Figures. This module is imported only to draw, so that matplotlib is too."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from glmlinks.inference.summary import label_text
from glmlinks.inference.uncertainty import COLUMNS, critical_value

#: Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
LINES = ["-", "--", "-.", ":"]
GUIDE = {"color": "0.55", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
_MOST_POINTS = 2000


def panels(
    count: int, ax: Any = None, columns: int = 3, size: Sequence[float] = (3.6, 3.0), **shared: Any
) -> list[Any]:
    """`count` styled axes in a new figure, or the user's own."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < count:
            raise ValueError(f"This plot has {count} panels. Pass that many axes, or choose one.")
        return axes[:count]
    columns = min(count, 2 if count == 4 else columns)
    rows = -(-count // columns)
    size = (5.0, 3.8) if count == 1 and tuple(size) == (3.6, 3.0) else size
    _, grid = plt.subplots(
        rows,
        columns,
        figsize=(size[0] * columns, size[1] * rows),
        layout="constrained",
        squeeze=False,
        **shared,
    )
    for spare in grid.ravel()[count:]:
        spare.remove()
    for axes in grid.ravel()[:count]:
        axes.spines[["top", "right"]].set_visible(False)
    return list(grid.ravel()[:count])


def text(label: Any) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    return label_text(label).replace("$", r"\$")


def style(i: int) -> dict[str, Any]:
    """The colour and line of the i-th series, which also differ in black and white."""
    return {"color": COLOURS[i % len(COLOURS)], "linestyle": LINES[i % len(LINES)]}


def dodge(i: int, count: int) -> float:
    """How far beside its level the i-th of so many series is drawn."""
    return 0.15 * (i - (count - 1) / 2)


def _marker(i: int) -> str:
    return "osD^"[i % 4]


def estimates(frame: pd.DataFrame, title: str, null: float | None, by_row: bool, ax: Any) -> Any:
    """A table of estimates: curves over a numeric grid, else points with their intervals."""
    keys = [name for name in frame if name not in COLUMNS and frame[name].nunique() > 1]
    grids = [k for k in keys if frame[k].dtype.kind in "ifmM" and frame[k].nunique() > 3]
    if by_row:
        (ax,) = panels(1, ax)
        for i, (label, part) in enumerate(_series(frame, keys)):
            part = _spaced(part.sort_values("estimate"))
            _band(ax, np.linspace(0, 100, len(part)), part, label, i)
        ax.set(xlabel="Percentile of the rows", ylabel=title)
        _legend(ax)
    elif grids:
        (ax,) = panels(1, ax)
        curves(ax, frame, grids[-1], [key for key in keys if key != grids[-1]])
        ax.set_ylabel(title)
        if null is not None:
            ax.axhline(null, **GUIDE)
    else:
        ax = _forest(frame, keys, null, ax)
        ax.set_xlabel(title)
    return ax.figure


def curves(
    ax: Any,
    frame: pd.DataFrame,
    along: str,
    keys: Sequence[str],
    legend: bool = True,
    levels: Sequence[Any] | None = None,
) -> None:
    """Estimates against one variable: as a band, or as points with the names of its `levels`."""
    if frame[along].dtype.kind == "m":
        frame = frame.assign(**{along: frame[along] / pd.Timedelta(days=1)})
        unit = " (days)"
    else:
        unit = ""
    series = _series(frame, keys)
    for i, (label, part) in enumerate(series):
        if levels is None:
            part = part.sort_values(along)
            _band(ax, part[along], part, label, i)
        else:
            places = np.arange(len(part)) + dodge(i, len(series))
            ax.vlines(places, part["conf_low"], part["conf_high"], color=style(i)["color"])
            ax.plot(places, part["estimate"], _marker(i), color=style(i)["color"], label=label)
            ax.set_xticks(range(len(part)), list(map(text, levels)), **_tilt(levels))
            ax.set_xlim(-0.5, len(part) - 0.5)
    if levels is None and frame[along].dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if unknown := [
        (label or "").strip() for label, part in series if part["estimate"].isna().all()
    ]:
        ax.set_title(f"Not determined: {', '.join(unknown)}".rstrip(": "), fontsize="small")
    ax.set_xlabel(text(along) + (unit if levels is None else ""))
    if legend:
        _legend(ax)


def _forest(frame: pd.DataFrame, keys: list[str], null: float | None, ax: Any) -> Any:
    names = frame["term"].where(
        frame["contrast"].isin(["", "dy/dx"]), frame["term"] + ": " + frame["contrast"]
    )
    others = [key for key in keys if key not in ("term", "contrast")]
    if names.nunique() == 1 and others:
        first = others.pop(-1)
        names = frame[first].map(
            lambda value: value if first == "outcome" else f"{first} = {value}"
        )
    places = {name: -i for i, name in enumerate(names.unique())}
    series = _series(frame.assign(place=names.map(places)), others)
    height = min(1.2 + 0.22 * len(places) * (1 + len(series)) / 2 + 0.1 * len(places), 40)
    (ax,) = panels(1, ax, size=(6.0, max(height, 2.0)))
    is_log = null == 1 and (frame["estimate"] > 0).any()  # ratios
    if is_log:
        ax.set_xscale("log")
    with np.errstate(divide="ignore"):
        numbers = frame[["estimate", "conf_low", "conf_high"]].to_numpy()
        finite = numbers[np.isfinite(np.log(numbers) if is_log else numbers)]
    ax.update_datalim([(x, 0) for x in (*finite, null) if x is not None])
    ax.margins(x=0.05 if finite.size == numbers.size else 0.25)
    edges = ax.set_xlim(ax.get_xlim())
    for i, (label, part) in enumerate(series):
        rows = part["place"] - 0.6 * (i - (len(series) - 1) / 2) / len(series)
        _intervals(ax, rows.to_numpy(), part, edges, label, i)
    ax.set_yticks(list(places.values()), list(map(text, places)))
    ax.set_ylim(0.4 - len(places), 0.6)
    if null is not None:
        ax.axvline(null, **GUIDE)
    if is_log:
        log_axis(ax)
    _legend(ax)
    return ax


def _intervals(ax: Any, rows: Any, part: pd.DataFrame, edges: Any, label: Any, i: int) -> None:
    """Points with their intervals. What is infinite ends in an arrow at an edge."""
    colour = style(i)["color"]
    estimate, *ends = part[["estimate", "conf_low", "conf_high"]].to_numpy().T
    ax.hlines(rows, *np.clip(ends, *edges), color=colour)
    is_inside = (edges[0] <= estimate) & (estimate <= edges[1])
    shown = estimate[is_inside], rows[is_inside], _marker(i)
    ax.plot(*shown, color=colour, markersize=5, label=label)
    for sign, end, edge, arrow in zip((-1, 1), ends, edges, "<>", strict=True):
        is_limit = sign * estimate > sign * edge
        open_rows = rows[is_limit | (sign * end > sign * edge)]
        if len(open_rows):
            ax.plot([edge] * len(open_rows), open_rows, arrow, color=colour, clip_on=False)
        for row, value in zip(rows[is_limit], estimate[is_limit], strict=True):
            place = {
                "xytext": (0, 5),
                "textcoords": "offset points",
                "ha": "right" if sign > 0 else "left",
            }
            ax.annotate(f"estimate {value:g}", (edge, row), color=colour, fontsize="small", **place)


def log_axis(ax: Any) -> None:
    """A logarithmic horizontal axis, labelled with plain numbers."""
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    if decades < 0.7:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=8)
        )
    ax.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def observed(ax: Any, shares: pd.DataFrame, i: int, shift: float = 0.0) -> None:
    """Hollow points at ``value`` and ``share``, whose area goes by ``n``."""
    sizes = 8 + 30 * shares["n"] / shares["n"].max()
    look = {"facecolors": "none", "edgecolors": style(i)["color"], "linewidths": 0.8, "alpha": 0.8}
    ax.scatter(
        shares["value"] + shift if shift else shares["value"], shares["share"], sizes, **look
    )


def rug(ax: Any, values: Any) -> None:
    """A tick for each value, or for evenly many of them, along the foot of the axes."""
    ticks = _spaced(pd.Series(values).dropna().sort_values().to_frame()).iloc[:, 0].unique()
    look = {"color": "0.2", "alpha": 0.35, "markersize": 6, "markeredgewidth": 0.6}
    ax.plot(ticks, np.full(len(ticks), 0.012), "|", transform=ax.get_xaxis_transform(), **look)


def predictive(ax: Any, places: Any, drawn: Any, seen: Any, names: Any = None) -> None:
    """The middle 50% and 95% of some `drawn` statistics, and those that were `seen`."""
    for level, width in ((0.95, 1.2), (0.5, 5.0)):
        ends = np.nanquantile(drawn, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        ax.vlines(places, *ends, color=COLOURS[5], linewidth=width, label=f"{level:.0%} predictive")
    ax.plot(places, seen, "o", color="black", markersize=4, label="observed")
    if names is not None:
        ax.set_xticks(places, list(map(text, names)), **_tilt(names))


def _tilt(names: Sequence[Any]) -> dict[str, Any]:
    return {"rotation": 35, "ha": "right"} if sum(len(text(name)) for name in names) > 28 else {}


def caterpillar(means: pd.DataFrame, margins: pd.DataFrame, ax: Any) -> Any:
    """A panel for each column of predicted effects, with the levels in the order of the first."""
    order = np.argsort(means.iloc[:, 0].to_numpy())
    is_named, places = len(order) <= 40, np.arange(len(order))
    axes = panels(means.shape[1], ax, size=(3.6, max(3.2, 0.17 * len(order) * is_named)))
    for own, name in zip(axes, means, strict=True):
        centres, halves = means[name].to_numpy()[order], margins[name].to_numpy()[order]
        own.hlines(places, centres - halves, centres + halves, color="0.65", linewidth=0.8)
        own.plot(centres, places, "o", color=COLOURS[0], markersize=3 if len(order) < 200 else 1)
        own.axvline(0, color="0.3", linewidth=0.8, linestyle=":")
        own.set(xlabel=text(name), yticks=[])
    grouping = ":".join(str(name) for name in means.index.names if name is not None) or "unit"
    axes[0].set_ylabel(text(grouping) + ("" if is_named else f", {len(order):,} in order"))
    if is_named:
        labels = (":".join(map(str, x)) if isinstance(x, tuple) else x for x in means.index[order])
        axes[0].set_yticks(places, list(map(text, labels)), fontsize="small")
    return axes[0].figure


def roc(curve: pd.DataFrame, label: str, ax: Any) -> Any:
    """True against false positive rates."""
    (ax,) = panels(1, ax, size=(4.2, 4.0))
    points = _spaced(curve)
    ax.plot(points["fpr"], points["tpr"], label=label, **style(0))
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlabel="False positive rate", ylabel="True positive rate", title="ROC curve")
    ax.legend(frameon=False, loc="lower right", fontsize="small")
    return ax.figure


def accuracy(curve: pd.DataFrame, ax: Any) -> Any:
    """Accuracy and the two rates against the cutoff."""
    (ax,) = panels(1, ax)
    points = _spaced(curve)
    cutoffs = np.append(1, np.clip(points["threshold"], 0, 1))
    names = {"accuracy": "Accuracy", "tpr": "True positive rate", "fpr": "False positive rate"}
    for i, (column, name) in enumerate(names.items()):
        values = np.append(points[column].iloc[0], points[column])
        ax.step(cutoffs, values, where="pre", label=name, **style(i))
    ax.set(xlabel="Cutoff", ylabel="Share", title="Accuracy by cutoff", ylim=(-0.02, 1.02))
    _legend(ax)
    return ax.figure


def calibration(bins: pd.DataFrame, design_effect: float, curve: pd.DataFrame, ax: Any) -> Any:
    """Observed shares, with Wilson intervals, against predicted ones; and their smooth curve."""
    (ax,) = panels(1, ax, size=(4.2, 4.0))
    _band(ax, curve["predicted"], curve, None, 0)
    predicted, observed = bins["expected"] / bins["n"], bins["observed"] / bins["n"]
    pull = critical_value(0.05) ** 2 * bins["squares"] / bins["n"] ** 2 * design_effect
    centre = (observed + pull / 2) / (1 + pull)
    half = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4) / (1 + pull)
    ax.vlines(predicted, centre - half, centre + half, color="0.25", linewidth=0.8)
    ax.plot(predicted, observed, "o", color="0.25", markersize=4)
    shown = np.concatenate([predicted, centre - half, centre + half, curve["predicted"]])
    ends = [np.nanmin(shown), np.nanmax(shown)]
    ax.plot(ends, ends, **GUIDE)
    ax.set(xlabel="Predicted probability", ylabel="Observed share", title="Calibration")
    return ax.figure


def binned_residuals(bins: pd.DataFrame, design_effect: float, ax: Any) -> Any:
    """Mean residuals in groups of similar probability, inside the band that should hold 95%."""
    (ax,) = panels(1, ax)
    predicted = bins["expected"] / bins["n"]
    band = (
        critical_value(0.05) * np.sqrt(bins["variance"].clip(lower=0) * design_effect) / bins["n"]
    )
    ax.fill_between(predicted, -band, band, color="0.9", linewidth=0, zorder=-1)
    ax.plot(
        predicted, bins["observed"] / bins["n"] - predicted, "o", color=COLOURS[0], markersize=4
    )
    ax.axhline(0, **GUIDE)
    ax.set(xlabel="Predicted probability", ylabel="Mean residual", title="Binned residuals")
    return ax.figure


def _series(frame: pd.DataFrame, keys: Sequence[str]) -> list[tuple[str | None, pd.DataFrame]]:
    if not keys:
        return [(None, frame)]
    plain = ("outcome", "term", "contrast")
    return [
        (
            " "
            + ", ".join(
                text(v) if k in plain else f"{text(k)} = {text(v)}"
                for k, v in zip(keys, values, strict=True)
            ),
            part,
        )
        for values, part in frame.groupby(list(keys), sort=False)
    ]


def _band(ax: Any, x: Any, part: pd.DataFrame, label: str | None, i: int) -> None:
    ax.fill_between(
        x, part["conf_low"], part["conf_high"], color=style(i)["color"], alpha=0.18, linewidth=0
    )
    ax.plot(x, part["estimate"], label=label, **style(i))


def _legend(ax: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")


def _spaced(frame: pd.DataFrame) -> pd.DataFrame:
    """No more rows than can be seen."""
    return frame.iloc[np.linspace(0, len(frame) - 1, min(len(frame), _MOST_POINTS)).astype(int)]
