"""Interleaved rounds. Absolute rates drift, so contenders are compared within a round."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from statistics import median

from .checks import InvalidRun
from .lab import Lab
from .load.wrk import Load
from .results import Rate, Unit, at_least
from .servers.proxy import Proxy


@dataclass(frozen=True)
class Sample:
    load: Load
    cpu_seconds: float
    origin_requests: int

    @property
    def cpu_microseconds(self) -> float:
        return self.cpu_seconds * 1e6 / self.load.requests


@dataclass(frozen=True)
class Contender:
    proxy: Proxy
    drive: Callable[[], Load]
    verify: Callable[[Sample], None]
    surroundings: Callable[[], AbstractContextManager[object]] = nullcontext

    def sample(self) -> Sample:
        origin, process = self.proxy.origin, self.proxy.process
        with self.surroundings():
            origin_before, cpu_before = origin.requests(), process.cpu_seconds()
            load = self.drive()
            sample = Sample(load, process.cpu_seconds() - cpu_before, origin.requests() - origin_before)
        self.verify(sample)
        return sample


class Race:
    """Runs the rounds and records each contender's absolute figures."""

    def __init__(self, lab: Lab, work: str, contenders: Mapping[str, Contender]) -> None:
        self._findings = lab.findings
        self.work = work
        self.samples: dict[str, list[Sample]] = {name: [] for name in contenders}
        names = list(contenders)
        for number in range(lab.options.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                try:
                    self.samples[name].append(contenders[name].sample())
                except InvalidRun as error:
                    raise InvalidRun(f"{name}: {error}") from error
        lab.findings.rates += map(self._rate, names)

    def median(self, name: str, figure: Callable[[Sample], float]) -> float:
        return median(map(figure, self.samples[name]))

    def ratio(self, ours: str, theirs: str, figure: Callable[[Sample], float]) -> float:
        pairs = zip(self.samples[ours], self.samples[theirs], strict=True)
        return median(figure(one) / figure(other) for one, other in pairs)

    def compare(self, ours: str, theirs: str, target: float | None) -> None:
        """Records the ratio of two contenders' request rates."""
        ratio = self.ratio(ours, theirs, per_second)
        floor = None if target is None else at_least(target)
        self._findings.add(self.work, f"{ours} / {theirs}", ratio, Unit.RATIO, floor)

    def compare_with_best(self, ours: str, target: float) -> None:
        peers = [name for name in self.samples if name != ours]
        self.compare(ours, min(peers, key=lambda peer: self.ratio(ours, peer, per_second)), target)

    def _rate(self, name: str) -> Rate:
        return Rate(
            self.work,
            name,
            per_second=self.median(name, per_second),
            cpu_microseconds=self.median(name, lambda sample: sample.cpu_microseconds),
            core_share=self.median(name, lambda sample: sample.cpu_seconds / sample.load.seconds),
            origin_share=self.median(name, lambda sample: sample.origin_requests / sample.load.requests),
        )


def per_second(sample: Sample) -> float:
    return sample.load.requests / sample.load.seconds
