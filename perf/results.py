"""What a run has measured, and its form as JSON."""

import json
import random
from dataclasses import asdict, dataclass, field
from statistics import median, quantiles

from contenders import program_of

RESAMPLES = 2000
# Beside each program's best variant, this many of the best overall stay in, if they are this close.
RUNNERS_UP, CLOSE = 3, 0.9


@dataclass(frozen=True)
class Metric:
    title: str
    higher_is_better: bool
    percentile: float | None = None  # of a point on the round trips' distribution
    tabled: bool = True


@dataclass(frozen=True)
class Lead:
    """The ratio of a subject's median to that of the best peer. Above 1 the subject is better."""

    ratio: float
    peer: str
    interval: tuple[float, float] | None  # of 90%, if there are enough samples


@dataclass
class Results:
    conditions: dict[str, str]
    contenders: list[str]
    subjects: list[str]
    peers: list[str]
    plain_peers: list[str] = field(default_factory=list)
    samples: dict[Metric, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, measure: Metric, name: str, value: float) -> None:
        self.samples.setdefault(measure, {}).setdefault(name, []).append(float(f"{value:.5g}"))

    def ranked(self, measure: Metric, names: list[str]) -> list[str]:
        """Those of `names` that took every round, the best first."""
        samples = {name: values for name, values in self.samples[measure].items() if name in names}
        rounds = max(map(len, samples.values()), default=0)
        return sorted((name for name in samples if len(samples[name]) == rounds),
                      key=lambda name: median(samples[name]), reverse=measure.higher_is_better)

    def columns(self) -> dict[str, list[str]]:
        """A peer's variants share a column."""
        columns: dict[str, list[str]] = {}
        for name in self.contenders:
            columns.setdefault(name if name in self.subjects else program_of(name), []).append(name)
        return columns

    def best_samples(self, measure: Metric) -> dict[str, list[float]]:
        ranks = {column: self.ranked(measure, names) for column, names in self.columns().items()}
        return {column: self.samples[measure][names[0]] for column, names in ranks.items() if names}

    def medians(self, measure: Metric) -> dict[str, float]:
        return {column: median(values) for column, values in self.best_samples(measure).items()}

    def worth_more_rounds(self, measure: Metric) -> set[str]:
        kept = {name for names in self.columns().values() for name in self.ranked(measure, names)[:1]}
        for group in (self.peers, self.plain_peers):
            best = {name: median(self.samples[measure][name]) for name in self.ranked(measure, group)[:RUNNERS_UP]}
            first = next(iter(best.values()), 0)
            kept |= {name for name, value in best.items() if min(value, first) >= CLOSE * max(value, first)}
        return kept

    def lead(self, measure: Metric, subject: str, peers: list[str]) -> Lead | None:
        best, ours = self.ranked(measure, peers)[:1], self.samples[measure].get(subject)
        if not best or not ours or min(*ours, *(theirs := self.samples[measure][best[0]])) == 0:
            return None

        def ratio(rounds: list[tuple[float, float]]) -> float:
            above, below = median(each[0] for each in rounds), median(each[1] for each in rounds)
            return above / below if measure.higher_is_better else below / above

        # Whole rounds are resampled, since the machine's speed drifts for all contenders alike.
        rounds, chance = list(zip(ours, theirs)), random.Random(0)
        cuts = quantiles((ratio(chance.choices(rounds, k=len(rounds))) for _ in range(RESAMPLES)), n=20)
        return Lead(ratio(rounds), best[0], (cuts[0], cuts[-1]) if len(rounds) >= 3 else None)

    def tabled(self) -> list[Metric]:
        return [measure for measure in self.samples if measure.tabled]

    def to_json(self) -> str:
        head = {"conditions": self.conditions, "contenders": self.contenders, "subjects": self.subjects,
                "peers": self.peers, "plain_peers": self.plain_peers}
        measures = ",\n".join(json.dumps({**asdict(measure), "samples": samples})
                              for measure, samples in self.samples.items())
        return f'{json.dumps(head)[:-1]}, "measures": [\n{measures}\n]}}\n'

    @staticmethod
    def from_json(text: str) -> "Results":
        fields = json.loads(text)
        measures = fields.pop("measures")
        results = Results(**fields)
        for entry in measures:
            samples = entry.pop("samples")
            results.samples[Metric(**entry)] = samples
        return results
