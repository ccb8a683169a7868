"""Prints samples as a Markdown table: medians, spread and ratios."""

from statistics import median, quantiles

from contenders import PEERS, TOWLINE, TUNED_HAPROXY
from loads import Measure

Samples = dict[Measure, dict[str, list[float]]]


def cell(values: list[float]) -> str:
    if not values:
        return ""
    middle = median(values)
    text = f"{middle:,.0f}" if middle >= 100 else f"{middle:#.3g}"
    if len(values) < 2:
        return text
    low, _, high = quantiles(values, n=4, method="inclusive")
    return f"{text} ±{(high - low) / 2 / middle:.0%}"


def ratios(measure: Measure, samples: dict[str, list[float]]) -> list[str]:
    medians = {name: median(values) for name, values in samples.items()}

    def lead_over(peer: str) -> float:
        ratio = medians[TOWLINE] / medians[peer]
        return ratio if measure.higher_is_better else 1 / ratio

    peers = [name for name in PEERS if name in medians]
    if TOWLINE not in medians or not peers:
        return ["", ""]
    best = min(peers, key=lead_over)
    return [f"{lead_over(TUNED_HAPROXY):.2f}x" if TUNED_HAPROXY in peers else "", f"{lead_over(best):.2f}x {best}"]


def table(samples: Samples, names: list[str]) -> str:
    rows = [["Measure", *names, f"vs {TUNED_HAPROXY}", "vs best peer"]]
    rows += [[measure.title, *(cell(by_name.get(name, [])) for name in names), *ratios(measure, by_name)]
             for measure, by_name in samples.items()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(text.ljust(width) for text, width in zip(row, widths)) + " |" for row in rows]
    return "\n".join([*lines, "", "Medians ± half the interquartile range. A ratio above 1 favours towline."])
