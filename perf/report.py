"""Writes the speed tables of README.md and docs/performance.md, and docs/speed.svg, from comparison.csv.

A table is found by its header row. A case's speed-up is its fastest peer's time divided by Winnow's.
"""

import argparse
import csv
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
FAMILY_HEADER = "| Family | Cases | Least speed-up | Geometric mean | Greatest |"
CASE_HEADER = "| Case | Winnow, µs | Peer, µs | Speed-up | Peer |"
FAMILY_TITLES = {
    r"mla/\w+/b.*": "Sparse MLA, decoding",
    r"mla/\w+/prefill.*": "Sparse MLA, prefill",
    r"decode/.*": "The fused MLA op, decoding",
    r"prompt/.*": "The fused MLA op, whole prompts",
    r"compressed/.*": "Compressed attention",
    r"compress/.*": "The compressor",
    r"region/.*": "Region attention",
    r"block/.*": "Block-sparse attention",
    r"gather/.*": "The region gather",
    r"masked/[a-z]+_tensor.*": "Masked attention, with a mask tensor",
    r"masked/.*": "Masked attention, by position",
    r"scores/.*": "Index scores",
    r"topk/.*": "Top-k",
    r"select/.*": "Token selection",
    r"sample/.*": "Sampling from probabilities",
    r"logits/.*": "Sampling from logits",
    r"penalties/.*": "Penalties",
    r"step/.*": "A decoding step",
}
"""By a pattern for case names, in the tables' order. The first match counts. Another family's title is its prefix."""


@dataclass(frozen=True)
class Result:
    case: str
    gpu: str
    winnow_us: float
    peer: str
    peer_us: float

    @property
    def speed_up(self) -> float:
        return self.peer_us / self.winnow_us


Families = dict[str, list[Result]]


def read_results(path: Path) -> list[Result]:
    """Returns the fastest peer's row for each case and GPU, with the numbers in names in ascending order."""
    results = [
        Result(row["case"], row["gpu"], float(row["winnow_us"]), row["peer"], float(row["peer_us"]))
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
        if row["peer"]
    ]
    fastest = {(result.case, result.gpu): result for result in sorted(results, key=lambda result: -result.peer_us)}
    return sorted(fastest.values(), key=lambda result: re.sub(r"\d+", lambda digits: digits[0].zfill(12), result.case))


def group_by_family(results: list[Result]) -> Families:
    families: Families = {title: [] for title in FAMILY_TITLES.values()}
    for result in results:
        titles = (title for pattern, title in FAMILY_TITLES.items() if re.fullmatch(pattern, result.case))
        families.setdefault(next(titles, result.case.split("/")[0]), []).append(result)
    return {title: members for title, members in families.items() if members}


def format_family_table(families: Families) -> str:
    lines = [FAMILY_HEADER, "|---|--:|--:|--:|--:|"]
    for title, results in families.items():
        speed_ups = [result.speed_up for result in results]
        mean = statistics.geometric_mean(speed_ups)
        lines.append(f"| {title} | {len(results)} | {min(speed_ups):.2f} | {mean:.2f} | {max(speed_ups):.2f} |")
    return "\n".join(lines) + "\n"


def format_case_table(families: Families) -> str:
    lines = [CASE_HEADER, "|---|--:|--:|--:|---|"]
    lines += [
        f"| `{result.case}` | {result.winnow_us:.1f} | {result.peer_us:.1f} | {result.speed_up:.2f} | {result.peer} |"
        for results in families.values()
        for result in results
    ]
    return "\n".join(lines) + "\n"


def replace_table(path: Path, table: str) -> str:
    """Returns the text of `path`, with `table` in place of the table that has the same header row."""
    header = table.splitlines()[0]
    pattern = rf"^{re.escape(header)}\n(?:\|.*\n)*"
    text, count = re.subn(pattern, lambda _: table, path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    if count == 0:
        raise ValueError(f"{path} has no table with the header row {header}")
    return text


def draw_plot(families: Families, path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "winnow"})
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.3 * len(families)), layout="constrained")
    for title, results in families.items():
        axes.scatter([result.speed_up for result in results], [title] * len(results), color="tab:blue", alpha=0.6)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    gpus = " and ".join(sorted({result.gpu for results in families.values() for result in results}))
    axes.set_xlabel(f"Speed-up over the fastest peer, for each case\n{gpus}")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, default=ROOT / "perf/results/comparison.csv", metavar="PATH")
    parser.add_argument("--print", action="store_true", help="print the tables, and write no file")
    args = parser.parse_args()
    families = group_by_family(read_results(args.input))
    if not families:
        raise ValueError(f"{args.input} has no row with a peer")
    tables = {"README.md": format_family_table(families), "docs/performance.md": format_case_table(families)}
    if args.print:
        print(*tables.values(), sep="\n", end="")
        return
    pages = {ROOT / name: replace_table(ROOT / name, table) for name, table in tables.items()}
    draw_plot(families, ROOT / "docs/speed.svg")
    for path, text in pages.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
