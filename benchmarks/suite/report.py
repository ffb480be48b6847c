"""The suite's results, as a table and as JSON."""

import dataclasses
import json
import statistics
import time
from collections.abc import Callable


@dataclasses.dataclass
class Row:
    section: str
    case: str
    tokens: int | None
    # Medians, in milliseconds unless the case says otherwise.
    ours: float
    peer: float | None = None
    floor: float | None = None
    # The targets that it missed.
    missed: list[str] = dataclasses.field(default_factory=list)


class Report:
    def __init__(self, setting: str) -> None:
        self.setting = setting
        self.rows: list[Row] = []
        self.rates: dict[str, list[float]] = {}
        print(setting + "; median ms")
        print(f"{'':47} tokens      ours      peer     floor  of floor  over peer")

    def add(self, row: Row, targets: dict[str, bool] | None = None) -> None:
        """`targets` says whether each was met."""
        row.missed = [name for name, met in (targets or {}).items() if not met]
        self.rows.append(row)
        times = "".join(
            "         -" if t is None else f"{t:10.3f}" for t in (row.ours, row.peer, row.floor)
        )
        share = f"{row.floor / row.ours:.0%}" if row.floor else "-"
        speedup = f"{row.peer / row.ours:.2f}x" if row.peer else "-"
        missed = "  MISSED: " + ", ".join(row.missed) if row.missed else ""
        label = f"{row.section:7}{row.case:40}{row.tokens or '-':>7}"
        print(
            f"{label}{times}{share:>10}{speedup:>11}{missed}",
            flush=True,
        )

    def as_json(self) -> str:
        rates = {name: statistics.median(values) for name, values in self.rates.items()}
        rows = [dataclasses.asdict(row) for row in self.rows]
        return json.dumps({"setting": self.setting, "rates": rates, "rows": rows})


def sample_ms(prepare: Callable[[], Callable[[], object]], seconds: float) -> list[float]:
    """Times what `prepare` returns, again and again. A first call warms up, unless it is long."""
    times: list[float] = []
    while sum(times) < 1000 * seconds or (len(times) < 3 and sum(times) < 3000 * seconds):
        call = prepare()
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return times[1:] or times
