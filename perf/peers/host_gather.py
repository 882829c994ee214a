"""Times gather_prefill_kv beside PyTorch's indexing and a plain copy on the CPU, in one process and at equal threads.

PyTorch is given each token's row number, and its time is that of the fastest way to write the rest. The copy moves
as many bytes as the gather writes, between contiguous arrays. All take turns, and each keeps its best of 15 times. Run
it with the module on PYTHONPATH; OMP_NUM_THREADS sets the threads.
"""

import functools
import timeit
from collections.abc import Callable

import torch
import winnow
from host_attention import decode_by_cast, decode_by_table
from host_timing import start_at_equal_threads

CONTEXT, PAGE, ROWS, COLUMNS, WIDTH, SCALE = 65536, 64, 32, 513, 192, 0.003


def select(half: torch.Tensor, slots: torch.Tensor, out: torch.Tensor) -> None:
    torch.index_select(half, 0, slots, out=out)


def subscript(half: torch.Tensor, slots: torch.Tensor, out: torch.Tensor) -> None:
    torch.ops.aten.index.Tensor_out(half, [slots], out=out)


def select_and_decode(half: torch.Tensor, slots: torch.Tensor, out: torch.Tensor, by_table: bool) -> None:
    decode = decode_by_table if by_table else decode_by_cast
    for own_slots, own_out in zip(slots.split(4096), out.split(4096), strict=True):
        torch.mul(decode(half.index_select(0, own_slots)), SCALE, out=own_out)


def compare(ctx: winnow.Context, is_fp8: bool, sequences: int) -> str:
    values = torch.randn(CONTEXT // PAGE, 1, PAGE, 2 * WIDTH)
    stored = (40 * values).to(torch.float8_e4m3fn).view(torch.uint8) if is_fp8 else values.bfloat16()
    storage = stored.repeat(sequences, 1, 1, 1)
    table = torch.randperm(len(storage), dtype=torch.int32).view(sequences, -1)
    owners = torch.arange(ROWS, dtype=torch.int32) % sequences
    own = CONTEXT // 8 - 1
    earlier = torch.rand(ROWS, own).topk(COLUMNS - 1).indices.sort().values
    regions = torch.cat([earlier, torch.full((ROWS, 1), own)], 1)
    tokens = (8 * regions[..., None] + torch.arange(8)).flatten(1)
    slots = (table[owners[:, None], tokens // PAGE] * PAGE + tokens % PAGE).flatten()

    positions = torch.full((ROWS,), CONTEXT - 1, dtype=torch.int32)
    (chunk,) = winnow.make_prefill_chunks(ctx, positions, COLUMNS - 1)
    cache = winnow.KvCache(storage, table, *((SCALE, SCALE) if is_fp8 else ()))
    rows = winnow.QueryRows(owners, positions)
    output, expected = torch.zeros(2, 2, chunk.total_tokens, WIDTH, dtype=torch.bfloat16)

    def gather() -> None:
        winnow.gather_prefill_kv(ctx, cache, rows, regions, chunk, output[0], output[1])

    def run_peer(way: functools.partial[None]) -> None:
        for half, out in zip(storage.view(-1, 2 * WIDTH).split(WIDTH, dim=1), expected, strict=True):
            way(half, slots, out)

    decoders = [functools.partial(select_and_decode, by_table=by_table) for by_table in (False, True)]
    ways = decoders if is_fp8 else [functools.partial(select), functools.partial(subscript)]
    peers = [functools.partial(run_peer, way) for way in ways]
    gather()
    ctx.check()
    for peer in peers:
        peer()
        torch.testing.assert_close(output, expected, rtol=0, atol=0)
    calls: list[Callable[[], object]] = [gather, lambda: expected.copy_(output), *peers]
    rounds = [[1e3 * timeit.timeit(call, number=1) for call in calls] for _ in range(15)]
    ours, copy, *peer_times = map(min, zip(*rounds, strict=True))
    theirs = min(peer_times)
    figures = " | ".join(f"{figure:.2f}" for figure in (ours, theirs, theirs / ours, copy, ours / copy))
    return f"| {'fp8' if is_fp8 else 'bf16'} | {sequences} | {figures} |"


def main() -> None:
    ctx = start_at_equal_threads()
    print("| Cache | Sequences | Winnow, ms | PyTorch, ms | Speed-up | Copy, ms | Winnow / copy |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for is_fp8 in (False, True):
        for sequences in (1, 32):
            print(compare(ctx, is_fp8, sequences), flush=True)


if __name__ == "__main__":
    main()
