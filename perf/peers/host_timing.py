"""What the comparisons on the host share."""

import statistics
import timeit
from collections.abc import Callable

import torch
import winnow


def start_at_equal_threads(setting: str = "") -> winnow.Context:
    """Gives PyTorch as many threads as the context has, seeds it, and prints what is compared."""
    ctx = winnow.Context("cpu")
    torch.set_num_threads(ctx.concurrency)
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, threads: {ctx.concurrency}{setting}\n")
    return ctx


def median_ms(call: Callable[[], object]) -> float:
    call()
    return 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=15))
