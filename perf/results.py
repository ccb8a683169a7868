"""What a run has measured, and its form as JSON."""

import json
from dataclasses import asdict, dataclass, field
from statistics import median


@dataclass(frozen=True)
class Metric:
    title: str
    higher_is_better: bool
    percentile: float | None = None  # of a point on the round trips' distribution
    tabled: bool = True


@dataclass
class Results:
    conditions: dict[str, str]
    contenders: list[str]
    subjects: list[str]
    peers: list[str]
    samples: dict[Metric, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, measure: Metric, name: str, value: float) -> None:
        self.samples.setdefault(measure, {}).setdefault(name, []).append(float(f"{value:.5g}"))

    def medians(self, measure: Metric) -> dict[str, float]:
        samples = self.samples[measure]
        return {name: median(samples[name]) for name in self.contenders if name in samples}

    def lead(self, measure: Metric, subject: str) -> tuple[float, str] | None:
        """The ratio to the best peer, above 1 if the subject is better, and that peer."""
        medians = self.medians(measure)
        sign = 1 if measure.higher_is_better else -1
        leads = [((medians[subject] / medians[peer]) ** sign, peer)
                 for peer in self.peers if medians.get(peer) and medians.get(subject)]
        return min(leads, default=None)

    def tabled(self) -> list[Metric]:
        return [measure for measure in self.samples if measure.tabled]

    def to_json(self) -> str:
        head = {"conditions": self.conditions, "contenders": self.contenders, "subjects": self.subjects,
                "peers": self.peers}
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
