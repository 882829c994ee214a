"""Times a few small calls from Python: the host's share, eagerly, and in a CUDA graph if the module has CUDA."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import winnow
from graph_timing import median_us

CALLS = 100


def small_calls(ctx: winnow.Context, device: str) -> dict[str, Callable[[], object]]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device)

    def integers(*shape: int, below: int = 1) -> torch.Tensor:
        return torch.randint(below, shape, dtype=torch.int32, device=device)

    probs, logits, token = normal(1, 32768).softmax(-1), normal(1, 32768).bfloat16(), integers(1)
    cache = winnow.PagedCache(normal(64, 1, 64, 576).bfloat16(), format=winnow.CacheFormat.bf16)
    q, keys = normal(1, 16, 576).bfloat16(), winnow.SparseIndices(integers(1, 256, below=4096))
    heads = normal(4, 1, 64, 4, 128).bfloat16().unbind()
    return {
        "top_k_indices": partial(winnow.top_k_indices, ctx, probs, integers(1, 2048)),
        "top_k_top_p_sampling_from_probs": partial(winnow.top_k_top_p_sampling_from_probs, ctx, probs, 50, 0.9, token),
        "sample_from_logits": partial(winnow.sample_from_logits, ctx, logits, winnow.SamplingSettings(top_k=50), token),
        "sparse_mla_attention": partial(winnow.sparse_mla_attention, ctx, q, cache, keys, 0.04, normal(1, 16, 512)),
        "masked_attention": partial(winnow.masked_attention, ctx, *heads[:3], winnow.CausalMask(), heads[3]),
        "torch.add, for scale": partial(torch.add, token, token, out=integers(1)),
    }


def eager_us(ctx: winnow.Context, call: Callable[[], object]) -> tuple[float, float]:
    """Per call, until the last has returned and until its work is done."""
    times = []
    for _ in range(15):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        returned = time.perf_counter()
        ctx.check()
        times.append((returned - start, time.perf_counter() - start))
    queued, done = (1e6 * statistics.median(column) / CALLS for column in zip(*times, strict=True))
    return queued, done


def graph_us(call: Callable[[], object]) -> float:
    return median_us(lambda _: call(), 1)


def main() -> None:
    device = winnow.devices[-1]
    if device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())
    ctx = winnow.Context(device, stream=torch.cuda.current_stream().cuda_stream if device == "cuda" else 0)
    print("| Call | On the host, µs | Eager, µs | In a graph, µs |\n|---|--:|--:|--:|")
    for name, call in small_calls(ctx, device).items():
        queued, done = eager_us(ctx, call)
        print(f"| `{name}` | {queued:.1f} | {done:.1f} | {f'{graph_us(call):.1f}' if device == 'cuda' else ''} |")


if __name__ == "__main__":
    main()
