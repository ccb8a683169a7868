"""Prints samples as Markdown tables: medians, spread and ratios."""

from statistics import median, quantiles

from loads import Measure
from suites import Suite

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


def ratios(measure: Measure, samples: dict[str, list[float]], subject: str, suite: Suite) -> list[str]:
    medians = {name: median(values) for name, values in samples.items()}

    def lead_over(peer: str) -> float:
        ratio = medians[subject] / medians[peer]
        return ratio if measure.higher_is_better else 1 / ratio

    peers = [name for name in suite.peers if name in medians]
    if not peers:
        return ["", ""]
    best = min(peers, key=lead_over)
    return [f"{lead_over(suite.reference):.2f}x" if suite.reference in peers else "", f"{lead_over(best):.2f}x {best}"]


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(text.ljust(width) for text, width in zip(row, widths)) + " |" for row in rows)


def report(samples: Samples, names: list[str], suite: Suite) -> str:
    figures = [[measure.title, *(cell(by_name.get(name, [])) for name in names)]
               for measure, by_name in samples.items()]
    subjects = [name for name in suite.subjects if name in names]
    leads = [[measure.title, *(text for name in subjects for text in ratios(measure, by_name, name, suite))]
             for measure, by_name in samples.items()]
    heading = [text for name in subjects for text in (f"{name} vs {suite.reference}", "vs best peer")]
    return "\n\n".join([table([["Measure", *names], *figures]), table([["Ratio", *heading], *leads]),
                        "Medians ± half the interquartile range. A ratio above 1 favours towline."])
