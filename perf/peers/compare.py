"""Times Winnow beside its peers on a GPU, checks every output, and updates the cases' rows in a CSV file.

It needs a CUDA build of the module on PYTHONPATH, and the packages in requirements.txt. The method and the case names
are those of docs/performance.md. A topk/, scores/ or select/ name may end in +ragged (uniformly random lengths) or
+skewed, and then in +widthW (rows and page tables of W positions, whatever the lengths). An mla/, compressed/ or
region/ name may end in +correlated: indices ascend, and each query replaces a random quarter of its predecessor's.
"""

import argparse
import csv
import itertools
import json
import math
import random
import re
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import block_cases
import compressed_cases
import compressor_cases
import decode_cases
import indexer_cases
import masked_cases
import mla_cases
import penalty_cases
import region_cases
import sampling_cases
import step_cases
import top_k_cases
import torch
import winnow
from case_family import Call, Case, Family, Peer, expect
from graph_timing import REPLAY_COUNT, median_us, run_in_graph

SELECTION_MODULES = [top_k_cases, indexer_cases, sampling_cases, penalty_cases, step_cases]
ATTENTION_MODULES = [mla_cases, decode_cases, region_cases, block_cases, masked_cases]
COMPRESSED_MODULES = [compressed_cases, compressor_cases]
MODULES = SELECTION_MODULES + ATTENTION_MODULES + COMPRESSED_MODULES
FAMILIES = [family for module in MODULES for family in module.FAMILIES]
DEFAULT_OUTPUT = Path(__file__).parent.parent / "results/comparison.csv"
COLUMNS = ["case", "gpu", "winnow_us", "peer", "peer_us"]
SLOW_VARIANT_RATIO = 1.25
"""A variant that is this much slower than an earlier one of the same peer is timed by one replay."""


class Options(NamedTuple):
    times_peers: bool
    replay_count: int
    fastest_variants: dict[str, dict[str, str]]
    """By case and peer. A peer with an entry runs only that variant."""


class Timing(NamedTuple):
    us: float
    variant: str


class Comparison(NamedTuple):
    winnow_us: float
    peers: dict[str, list[Timing]]
    """The timings of each peer's variants that passed the check."""
    failure_count: int


def find_family(name: str) -> Family | None:
    return next((family for family in FAMILIES if re.fullmatch(family.pattern, name)), None)


def make_case(ctx: winnow.Context, name: str) -> Case:
    for family in FAMILIES:
        if match := re.fullmatch(family.pattern, name):
            return family.make_case(ctx, {key: value for key, value in match.groupdict().items() if value is not None})
    raise ValueError(f"{name} matches no family's pattern")


def expand_names(arguments: list[str]) -> list[str]:
    """Replaces each argument that is not a case's name by the default cases that start with it."""
    default_names = [name for family in FAMILIES for name in family.default_names]
    names = []
    for argument in arguments:
        matches = [argument] if find_family(argument) else [name for name in default_names if name.startswith(argument)]
        if not matches:
            raise ValueError(f"{argument} is neither a case's name nor a prefix of a default case")
        names += matches
    return names


def generate_names(names: list[str], count: int, seed: int) -> list[str]:
    """Returns `count` random cases from the families of `names`, in round-robin order."""
    generator = random.Random(seed)
    families = [family for family in FAMILIES if family in map(find_family, names)]
    return [family.generate_name(generator) for family in itertools.islice(itertools.cycle(families), count)]


def run_and_check(case: Case, call: Call) -> Any:
    """Checks and returns the output of a captured call, on a set whose output no earlier call has written."""
    case.reset()
    call(0)  # Compiles the kernels and allocates the workspaces.
    set_index = case.sets.size - 1
    check = case.make_check(set_index)
    output = run_in_graph(lambda: call(set_index))
    check(output)
    return output


def time_call(case: Case, call: Call, replay_count: int = REPLAY_COUNT, limit_us: float = math.inf) -> float:
    return median_us(call, case.sets.size, case.reset, case.sets.needs_flush, replay_count, limit_us)


def select_peers(case: Case, fastest_variants: dict[str, str]) -> list[Peer]:
    """Returns the variant that `fastest_variants` names for each peer, or all of its variants if it names none."""
    peers = list(case.list_peers())
    fastest = {peer.name: peer for peer in peers if fastest_variants.get(peer.name) == peer.variant}
    return [peer for peer in peers if fastest.get(peer.name, peer) is peer]


def report_failure(label: str) -> None:
    print(f"FAILED {label}\n{traceback.format_exc()}", file=sys.stderr, flush=True)


def compare_case(ctx: winnow.Context, name: str, options: Options) -> Comparison:
    """Raises an exception if Winnow fails. A peer's failure is printed and counted."""
    torch.cuda.empty_cache()  # Releases the memory pools of the previous case's graphs.
    torch.manual_seed(0)
    case = make_case(ctx, name)
    winnow_call = case.make_winnow_call()
    winnow_output = run_and_check(case, winnow_call)
    winnow_us = time_call(case, winnow_call, options.replay_count)
    ctx.check()

    timings: dict[str, list[Timing]] = {}
    failure_count = 0
    for peer in select_peers(case, options.fastest_variants.get(name, {})) if options.times_peers else []:
        try:
            call = peer.make_call()
            output = run_and_check(case, call)
            if peer.is_bit_exact:
                expect(output == winnow_output, "the output differs from Winnow's")
            limit_us = SLOW_VARIANT_RATIO * min(timings[peer.name]).us if peer.name in timings else math.inf
            timing = Timing(time_call(case, call, options.replay_count, limit_us), peer.variant)
            timings.setdefault(peer.name, []).append(timing)
        except Exception:
            report_failure(f"{name}: {peer.name}, {peer.variant}")
            failure_count += 1
    return Comparison(winnow_us, timings, failure_count)


def print_comparison(name: str, comparison: Comparison, verbose: bool) -> None:
    line = f"{name:48}{comparison.winnow_us:9.2f} us"
    ranking = sorted((timing, peer) for peer, timings in comparison.peers.items() for timing in timings)
    if ranking:
        timing, peer = ranking[0]
        line += f"{timing.us:9.2f} us{timing.us / comparison.winnow_us:6.2f}x  {peer}: {timing.variant}"
    if verbose:
        line += "".join(f"\n{timing.us:69.2f} us{'':9}{peer}: {timing.variant}" for timing, peer in ranking[1:])
    print(line, flush=True)


def update_results(path: Path, name: str, gpu: str, comparison: Comparison) -> None:
    """Replaces the rows of case `name`. If no peer was timed, it has one row whose peer columns are empty."""
    rows = list(csv.reader(path.read_text().splitlines()))[1:] if path.exists() else []
    peer_columns = [[peer, f"{min(timings).us:.2f}"] for peer, timings in comparison.peers.items()]
    rows = [row for row in rows if row[0] != name]
    rows += [[name, gpu, f"{comparison.winnow_us:.2f}", *columns] for columns in peer_columns or [["", ""]]]
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *sorted(rows)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[""], metavar="CASE", help="a name, or a prefix of default cases")
    parser.add_argument("--random", type=int, metavar="N", help="run N random shapes of those cases' families instead")
    parser.add_argument("--seed", type=int, default=0, help="the seed for --random")
    parser.add_argument("--winnow-only", action="store_true", help="time no peers, and write no file without --output")
    parser.add_argument("--output", type=Path, metavar="PATH", help="default: perf/results/comparison.csv")
    parser.add_argument(
        "--variants",
        type=Path,
        metavar="PATH",
        help="a JSON file of the fastest variant by case and peer: run only those, and add the cases that it lacks",
    )
    parser.add_argument("--replays", type=int, default=REPLAY_COUNT, metavar="N", help="default: %(default)s")
    parser.add_argument("--verbose", action="store_true", help="print the time of every variant of every peer")
    parser.add_argument("--list", action="store_true", help="print the cases' names and exit")
    args = parser.parse_args()
    if args.replays < 1:
        parser.error(f"--replays must be at least 1, not {args.replays}")
    try:
        names = expand_names(args.cases)
    except ValueError as error:
        parser.error(str(error))
    if args.random is not None:
        names = generate_names(names, args.random, args.seed)
    if args.list:
        print(*names, sep="\n")
        return 0

    variants = json.loads(args.variants.read_text()) if args.variants and args.variants.exists() else {}
    options = Options(not args.winnow_only, args.replays, variants)
    torch.cuda.set_stream(torch.cuda.Stream())
    ctx = winnow.Context("cuda")
    gpu = torch.cuda.get_device_name()
    print(f"{gpu:48}{'Winnow':>12}{'Fastest peer':>14}", flush=True)
    failure_count = 0
    for name in names:
        try:
            comparison = compare_case(ctx, name, options)
        except Exception:
            report_failure(name)
            failure_count += 1
            continue
        failure_count += comparison.failure_count
        print_comparison(name, comparison, args.verbose)
        if comparison.peers or (args.winnow_only and args.output):
            update_results(args.output or DEFAULT_OUTPUT, name, gpu, comparison)
        if args.variants and comparison.peers and not comparison.failure_count:
            variants[name] = {peer: min(timings).variant for peer, timings in comparison.peers.items()}
            args.variants.write_text(json.dumps(variants, indent=1, sort_keys=True) + "\n")
    if failure_count:
        print(f"Failures: {failure_count}", file=sys.stderr)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
