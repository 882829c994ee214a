"""Times sparse_mla_attention beside PyTorch on the CPU, in one process and at equal threads.

PyTorch gathers the chosen fp8_scaled rows, dequantises them and attends in float32. Its time is that of the
fastest of four ways to write this. Run it with the module on PYTHONPATH; OMP_NUM_THREADS sets the threads.
"""

import argparse
import functools
import itertools
from collections.abc import Callable

import torch
import winnow
from host_timing import median_ms, start_at_equal_threads

CONTEXT, PAGE, KEYS, SCALE = 32768, 64, 2048, 192**-0.5
FP8_VALUES = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()

Decoder = Callable[[torch.Tensor], torch.Tensor]


def decode_by_cast(codes: torch.Tensor) -> torch.Tensor:
    return codes.view(torch.float8_e4m3fn).float()


def decode_by_table(codes: torch.Tensor) -> torch.Tensor:
    return FP8_VALUES.index_select(0, codes.int().flatten()).view(codes.shape)


def attend(q: torch.Tensor, storage: torch.Tensor, indices: torch.Tensor, decode: Decoder) -> torch.Tensor:
    rows = storage.view(-1, 656).index_select(0, indices.flatten()).view(*indices.shape, 656)
    scales = rows[..., 512:528].view(torch.float32)
    latent = decode(rows[..., :512]).unflatten(-1, (4, 128)).mul_(scales[..., None]).flatten(-2)
    rotary = rows[..., 528:].view(torch.bfloat16).float()
    query = SCALE * q.float()
    scores = (query[..., :512] @ latent.mT).baddbmm_(query[..., 512:], rotary.mT)
    return (scores.softmax(-1) @ latent).bfloat16()


def attend_in_groups(
    q: torch.Tensor, storage: torch.Tensor, indices: torch.Tensor, decode: Decoder, tokens: int
) -> torch.Tensor:
    groups = zip(q.split(tokens), indices.split(tokens), strict=True)
    return torch.cat([attend(own_q, storage, own_indices, decode) for own_q, own_indices in groups])


def filled_cache(ctx: winnow.Context, sequences: int) -> torch.Tensor:
    pages = CONTEXT // PAGE
    storage = torch.empty(pages, 1, PAGE, 656, dtype=torch.uint8)
    batch = winnow.RaggedBatch(torch.tensor([0, CONTEXT], dtype=torch.int32), torch.zeros(1, dtype=torch.int32))
    table = torch.arange(pages, dtype=torch.int32)[None]
    winnow.append(ctx, 0.1 * torch.randn(CONTEXT, 576), batch, winnow.PagedCache(storage, table))
    ctx.check()
    return storage.repeat(sequences, 1, 1, 1)


def compare(ctx: winnow.Context, batch: int, heads: int) -> str:
    storage = filled_cache(ctx, batch)
    q = torch.randn(batch, heads, 576).clamp(-1, 1).bfloat16()
    indices = torch.stack([b * CONTEXT + torch.randperm(CONTEXT, dtype=torch.int32)[:KEYS] for b in range(batch)])
    output = torch.empty(batch, heads, 512, dtype=torch.bfloat16)
    cache, keys = winnow.PagedCache(storage), winnow.SparseIndices(indices)

    ours = median_ms(lambda: winnow.sparse_mla_attention(ctx, q, cache, keys, SCALE, output))
    ctx.check()
    peers = [
        functools.partial(attend_in_groups, q, storage, indices, decode, tokens)
        for decode, tokens in itertools.product([decode_by_cast, decode_by_table], [1, batch])
    ]
    for peer in peers:
        torch.testing.assert_close(output, peer(), rtol=2.01 / 128, atol=1e-4)
    theirs = min(median_ms(peer) for peer in peers)
    return f"| {batch} | {heads} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--heads", type=int, nargs="+", default=[16, 128])
    args = parser.parse_args()

    ctx = start_at_equal_threads()
    print("| Batch | Heads | Winnow, ms | PyTorch, ms | Speed-up |\n|--:|--:|--:|--:|--:|")
    for batch, heads in itertools.product(args.batch, args.heads):
        print(compare(ctx, batch, heads), flush=True)


if __name__ == "__main__":
    main()
