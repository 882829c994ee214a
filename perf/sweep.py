"""Looks for slow corners among shapes that are not listed. It fails if a case fails, or a figure is past its limit."""

import argparse
import csv
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import shapes

FP8_PRODUCTS = ("select/", "select_regions/")


@dataclass(frozen=True)
class Ceilings:
    latency_us: float
    bytes_per_us: float
    flops_per_us: float
    fp8_gain: float


H100 = Ceilings(2, 3.2e6, 736e6, 2)
HOST_CORE = Ceilings(10, 10e3, 100e3, 1)  # Round figures: only ratios between shapes are judged.


@dataclass
class Result:
    row: dict[str, str]
    ceilings: Ceilings

    def __getitem__(self, column: str) -> float:
        return float(self.row[column])

    @property
    def over_floor(self) -> float:
        rate = self.ceilings.flops_per_us * (self.ceilings.fp8_gain if self.row["case"].startswith(FP8_PRODUCTS) else 1)
        memory_us = self.ceilings.latency_us + self["bytes"] / self.ceilings.bytes_per_us
        return self["us"] / max(memory_us, self["flops"] / rate)


def work_growth(large: Result, usual: Result) -> float:
    return max(large[column] / usual[column] for column in ("bytes", "flops") if usual[column] > 0)


def time_growth(large: Result, usual: Result) -> float:
    return large["us"] / usual["us"] / work_growth(large, usual)


def workspace_growth(large: Result, usual: Result) -> float:
    """A usual case without a workspace is taken to have one as large as its arguments."""
    before = usual["workspace_bytes"] or usual["bytes"]
    return large["workspace_bytes"] / before / work_growth(large, usual)


@dataclass
class Check:
    title: str
    limit: float
    pairs: list[tuple[str, str]]
    figure: Callable[[Result, Result], float]
    sustains_usual: bool = False  # Runs the usual case for as long as the larger one, since that lowers a GPU's clock.

    def report(self, results: dict[str, Result], usual: dict[str, Result]) -> bool:
        """Prints the worst pairs, and all those past the limit. True if there are none of those."""
        timed = [(results[a], usual[b]) for a, b in self.pairs if a in results and b in usual]
        timed.sort(key=lambda pair: -self.figure(*pair))
        over = sum(self.figure(*pair) > self.limit for pair in timed)
        print(f"\n{self.title}: {over} of {len(timed)} above {self.limit}")
        for shape, other in timed[: max(over, 3)]:
            times = (f"{r.row['case']} ({r['us']:.1f} us, {r.over_floor:.1f} floors)" for r in (shape, other))
            print(f"{self.figure(shape, other):8.2f}  {' against '.join(dict.fromkeys(times))}")
        return over == 0


def pairs_of(table: dict[str, str], mark: str = "") -> Iterator[tuple[str, str]]:
    for usual, others in table.items():
        for shape in others.split():
            stem = usual if shape[0] in "_+" else usual[: usual.rindex("/") + 1]
            if shape.endswith(mark):
                yield stem + shape.rstrip("*"), usual


def checks_for(args: argparse.Namespace) -> list[Check]:
    table = shapes.HOST if args.host else shapes.GPU
    if args.cliffs:
        rungs = [pair for ladder in shapes.ladders() for pair in itertools.combinations(ladder, 2)]
        return [Check("Time over that of a larger shape", 1.15, rungs, lambda a, b: a["us"] / b["us"])]
    if args.eager:
        several_calls = ("tile_map/tensor", "tile_map/functor", "step/")  # An allocation counts as one.
        captured = [(usual, usual) for usual in table if not usual.startswith(several_calls)]
        return [Check("Microseconds added to the launches", 3, captured, lambda a, _: a["added_host_us"])]
    tenfold = list(pairs_of(table, "*"))
    return [
        Check("Floors over the usual case's", 2, list(pairs_of(table)), lambda a, b: a.over_floor / b.over_floor),
        Check("Growth of time over that of work", 1.05, tenfold, time_growth, not args.host),  # Runs differ by 5%.
        Check("Growth of workspace over that of work", 1.01, tenfold, workspace_growth),  # Sizes are rounded.
    ]


def measure(args: argparse.Namespace, cases: list[str], file: Path, replays: int) -> dict[str, Result]:
    def recorded() -> dict[str, Result]:
        rows = csv.DictReader(file.read_text().splitlines() if file.exists() else [])
        return {row["case"]: Result(row, HOST_CORE if args.host else H100) for row in rows}

    options = ["--replays", str(replays), *(["--eager"] if args.eager else [])]
    known = recorded()
    while cases := [case for case in cases if case not in known]:
        run = subprocess.run([args.program, *options, "--flush", "--output", file, *cases], check=False)
        known = recorded()
        if run.returncode >= 0:
            break
        # A crash ends the program, so go on after the case that it was in.
        last = max((i for i, case in enumerate(cases) if case in known), default=-1)
        cases = cases[last + 2 :]
    return known


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of winnow_perf")
    parser.add_argument("prefixes", nargs="*", default=[""], help="of the cases to sweep, such as mla/")
    parser.add_argument("--results", type=Path, help="a CSV file to keep the times in; its cases do not run again")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--host", action="store_true", help="the program is a host build: sweep fewer, smaller shapes")
    mode.add_argument("--eager", action="store_true", help="time the host's share of the usual cases instead")
    mode.add_argument("--cliffs", action="store_true", help="look for a shape that is slower than a larger one instead")
    args = parser.parse_args()

    checks = checks_for(args)
    named = dict.fromkeys(case for check in checks for pair in check.pairs for case in reversed(pair))
    cases = [case for prefix in args.prefixes for case in named if case.startswith(prefix)]
    long_runs = {usual for check in checks if check.sustains_usual for _, usual in check.pairs}
    with tempfile.TemporaryDirectory() as directory:
        results = measure(args, cases, args.results or Path(directory) / "sweep.csv", 9 if args.eager else 3)
        sustained = measure(args, [case for case in cases if case in long_runs], Path(directory) / "sustained.csv", 50)
    passed = [check.report(results, sustained if check.sustains_usual else results) for check in checks]
    if failed := [case for case in cases if case not in results]:
        print("\nNo time for", *failed)
    sys.exit(bool(failed) or not all(passed))


if __name__ == "__main__":
    main()
