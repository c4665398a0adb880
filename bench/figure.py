"""One line of the benchmark's table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    beside: float
    unit: str
    target: float
    faster: bool = False
    """The target is how many times faster we must be, not how many times slower we may be."""

    @property
    def ratio(self) -> float:
        return self.beside / self.ours if self.faster else self.ours / self.beside

    @property
    def met(self) -> bool:
        return self.ratio >= self.target if self.faster else self.ratio <= self.target

    def __str__(self) -> str:
        ratio = f"{self.ratio:.1f}× faster" if self.faster else f"{self.ratio:.2f}×"
        target = f"{'≥' if self.faster else '≤'} {self.target:g}×{'' if self.met else ', MISSED'}"
        values = (
            f"{float(f'{value:.3g}'):,g} {self.unit}".strip() for value in (self.ours, self.beside)
        )
        return f"| {' | '.join([self.name, *values, ratio, target])} |"
