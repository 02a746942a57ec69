"""Results as JSON lines. Files from several shards or runs merge by being read together."""

import json
from dataclasses import asdict, dataclass, field

DTYPES = ("float32", "bfloat16", "float16", "float64", "complex64", "int64", "bool")
STATUSES = ("right", "strides", "error", "wrong", "crash")  # each worse than the last


@dataclass
class Result:
    source: str
    name: str
    dtype: str
    cap: int | None
    device: str
    torch: str
    status: str = "right"
    trials: int = 0
    problems: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def case(self):
        return self.source, self.name, self.dtype

    def fail(self, status, problem):
        self.trials += 1
        if STATUSES.index(status) > STATUSES.index(self.status):
            self.status, self.problems = status, []
        if status == self.status and len(self.problems) < 3:
            self.problems.append(problem)

    def covers(self, cap):
        return self.cap is None or cap is not None and self.cap >= cap


def append(path, result):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def read(paths):
    """The last result of each case on each device."""
    merged = {}
    for path in paths:
        for line in path.read_text().splitlines():
            result = Result(**json.loads(line))
            merged[result.device, result.torch, result.case] = result
    return list(merged.values())
