"""Times top_k_indices beside torch.topk on the CPU, in one process and at equal threads.

PyTorch is spared any ordering of its results, while Winnow's indices ascend. Calls cycle through 32 MB or more of rows,
so that no branch predictor learns them. Each side keeps its best of 9 rounds. Run it with the module on PYTHONPATH;
OMP_NUM_THREADS sets the threads.
"""

import timeit

import torch
import winnow
from host_timing import start_at_equal_threads

K = 2048


def compare(ctx: winnow.Context, rows: int, size: int) -> str:
    inputs = torch.randn(max(2**23 // (rows * size), 1), rows, size).unbind()
    indices = torch.empty(rows, K, dtype=torch.int32)
    results = (torch.empty(rows, K), torch.empty(rows, K, dtype=torch.int64))

    def run_winnow() -> None:
        for scores in inputs:
            winnow.top_k_indices(ctx, scores, indices)

    def run_torch() -> None:
        for scores in inputs:
            torch.topk(scores, K, sorted=False, out=results)

    rounds = [[timeit.timeit(call, number=1) for call in (run_winnow, run_torch)] for _ in range(9)]
    ctx.check()
    chosen = inputs[-1].gather(1, indices.long())
    torch.testing.assert_close(chosen.sort().values, results[0].sort().values, rtol=0, atol=0)
    ours, theirs = (1e6 * min(times) / len(inputs) for times in zip(*rounds, strict=True))
    return f"| {rows} | {size} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f} |"


def main() -> None:
    ctx = start_at_equal_threads()
    print("| Rows | Length | Winnow, µs | PyTorch, µs | Speed-up |")
    print("|--:|--:|--:|--:|--:|")
    for rows, size in ((1, 32768), (32, 32768), (128, 131072)):
        print(compare(ctx, rows, size), flush=True)


if __name__ == "__main__":
    main()
