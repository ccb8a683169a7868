"""Prints results as Markdown tables: medians, spread and ratios. For a saved run: report.py FILE.json"""

import sys
from pathlib import Path
from statistics import median, quantiles

from results import Results


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def cell(values: list[float]) -> str:
    if not values:
        return ""
    middle = median(values)
    if len(values) < 2 or middle == 0:
        return figure(middle)
    low, _, high = quantiles(values, n=4, method="inclusive")
    return f"{figure(middle)} ±{(high - low) / 2 / middle:.0%}"


def table(rows: list[list[str]]) -> str:
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |".replace("|  ", "| ") for row in rows)


def figures(results: Results) -> str:
    return table([["Measure", *results.contenders],
                  *([measure.title, *(cell(results.samples[measure].get(name, [])) for name in results.contenders)]
                    for measure in results.tabled())])


def ratios(results: Results) -> str:
    rows = [[measure.title, *("{:.2f}x {}".format(*lead) if (lead := results.lead(measure, name)) else ""
                              for name in results.subjects)] for measure in results.tabled()]
    return table([["Ratio to the best peer", *results.subjects], *rows])


def report(results: Results) -> str:
    return "\n\n".join([figures(results), *([ratios(results)] if results.peers else []),
                        "Medians ± half the interquartile range. A ratio above 1 favours towline."])


if __name__ == "__main__":
    print(report(Results.from_json(Path(sys.argv[1]).read_text())))
