"""Draws results as SVG."""

import math
from pathlib import Path
from statistics import quantiles

import matplotlib  # type: ignore[import]
from contenders import DIRECT
from matplotlib.figure import Figure  # type: ignore[import]
from report import figure
from results import Results

OURS, OUR_OTHERS, PEER, NEITHER = "#0b62c4", "#86b4e8", "#7b828b", "#cdd1d6"
COLUMNS = 3


def save(chart: Figure, results: Results, path: Path) -> None:
    about = results.conditions
    chart.suptitle(f"{about['network']}, as {about['user']}; {about['processor']}; {about['kernel']}", size=8)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "towline"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None})


def colour(results: Results, name: str) -> str:
    if name in results.subjects:
        return OURS if name == results.subjects[0] else OUR_OTHERS
    return NEITHER if name == DIRECT else PEER


def draw_comparison(results: Results, path: Path) -> None:
    """A panel for each measure: medians, with the interquartile range."""
    measures = results.tabled()
    rows, columns = math.ceil(len(measures) / COLUMNS), min(len(measures), COLUMNS)
    chart = Figure(figsize=(4 * columns, 0.3 + rows * (0.8 + 0.19 * len(results.columns()))), layout="constrained")
    for number, measure in enumerate(measures, 1):
        panel = chart.add_subplot(rows, columns, number)
        medians = results.medians(measure)
        panel.barh([*medians], [*medians.values()], color=[colour(results, name) for name in medians])
        for row, (name, middle) in enumerate(medians.items()):
            low, _, high = quantiles(results.best_samples(measure)[name] * 2, n=4, method="inclusive")
            panel.plot([low, high], [row, row], color="black", linewidth=0.8)
            panel.annotate(figure(middle), (high, row), (3, 0), textcoords="offset points", va="center", size=8)
        better = "higher" if measure.higher_is_better else "lower"
        panel.set_title(f"{measure.title}\n{better} is better", size=9, loc="left")
        panel.set_xlim(0, panel.get_xlim()[1] * 1.15)
        panel.invert_yaxis()
        panel.set_xticks([])
        panel.tick_params(labelsize=8, length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    save(chart, results, path)


def draw_latency(results: Results, path: Path) -> None:
    """The tail is stretched: each further nine takes the same width."""
    points = sorted((measure.percentile, results.medians(measure)) for measure in results.samples if measure.percentile)
    if not points:
        return
    places = [-math.log10(1 - percentile / 100) for percentile, _ in points]
    chart = Figure(figsize=(8, 4.2), layout="constrained")
    panel = chart.add_subplot()
    for name in points[0][1]:
        ours = name in results.subjects
        panel.plot(places, [medians[name] for _, medians in points], "-" if ours else "--", marker=".", label=name,
                   linewidth=2.2 if ours else 1)
    panel.set_xticks(places, [f"{percentile:g}" for percentile, _ in points], size=8)
    panel.set(xlabel="Percentile", ylabel="Round trip of 64 bytes (us)", ylim=(0, None))
    panel.grid(alpha=0.3)
    panel.legend(fontsize=8)
    save(chart, results, path)
