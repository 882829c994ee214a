"""Times both forms of sampling beside PyTorch on the CPU, in one process and at equal threads.

PyTorch's time is that of the fastest of several ways to write each job. Run it with the module on PYTHONPATH;
OMP_NUM_THREADS sets the threads.
"""

import argparse
import functools
import itertools
from collections.abc import Callable

import torch
import winnow
from host_timing import median_ms, start_at_equal_threads

TOP_P, TEMPERATURE, ENTRIES = 0.9, 0.8, 1024
REPETITION, FREQUENCY, PRESENCE = 1.1, 0.2, 0.3

Select = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
Draw = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def draw_by_search(running: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
    edge = torch.searchsorted(running, bound).clamp_(max=running.shape[1] - 1)
    return torch.searchsorted(running, torch.rand(len(running), 1) * running.gather(1, edge))


def draw_by_multinomial(running: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
    weights = running.diff(prepend=torch.zeros(len(running), 1))
    return weights.masked_fill(running - weights >= bound, 0).multinomial(1)


def selections(k: int, vocab: int) -> list[Select]:
    if k > 0:
        return [lambda rows: rows.topk(k), lambda rows: best_by_groups(rows, k)]
    # The second is right only when the nucleus is within the best 16th, as it nearly always is here.
    return [lambda rows: rows.sort(descending=True), lambda rows: rows.topk(vocab // 16)]


def best_by_groups(rows: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Winnow's own method: the k best values lie in the k groups with the largest maxima."""
    width = 32
    groups = rows.unflatten(1, (-1, width)).amax(-1).topk(k, sorted=False).indices
    candidates = (groups[..., None] * width + torch.arange(width)).flatten(1)
    values, places = rows.gather(1, candidates).topk(k)
    return values, candidates.gather(1, places)


def from_probs(probs: torch.Tensor, k: int, select: Select, draw: Draw) -> torch.Tensor:
    values, indices = select(probs)
    running = values.cumsum(-1)
    return indices.gather(1, draw(running, TOP_P * (running[:, -1:] if k > 0 else probs.sum(-1, keepdim=True))))


def from_logits(logits: torch.Tensor, table: torch.Tensor, k: int, select: Select, draw: Draw) -> torch.Tensor:
    tokens, counts = table[..., 0].long(), table[..., 1]
    scores = logits.float()
    seen = scores.gather(1, tokens)
    seen = torch.where(seen > 0, seen / REPETITION, seen * REPETITION) - (FREQUENCY * counts + PRESENCE)
    scores.scatter_(1, tokens, seen)
    if k == 0:
        return from_probs(scores.div_(TEMPERATURE).softmax(-1), k, select, draw)
    values, indices = select(scores)
    running = (values / TEMPERATURE).softmax(-1).cumsum(-1)
    return indices.gather(1, draw(running, TOP_P * running[:, -1:]))


def compare(ctx: winnow.Context, batch: int, vocab: int, k: int) -> None:
    logits = (3 * torch.randn(batch, vocab)).bfloat16()
    probs = (3 * torch.randn(batch, vocab)).softmax(-1)
    seen = torch.stack([torch.randperm(vocab)[:ENTRIES] for _ in range(batch)])
    table = torch.stack([seen, torch.randint_like(seen, 1, 5)], dim=-1).int()
    entries = winnow.FrequencyTable(table.view(-1, 2), ENTRIES * torch.arange(batch + 1, dtype=torch.int32))
    penalties = winnow.Penalties(entries, repetition=REPETITION, frequency=FREQUENCY, presence=PRESENCE)
    settings = winnow.SamplingSettings(penalties=penalties, temperature=TEMPERATURE, top_k=k, top_p=TOP_P)
    tokens = torch.empty(batch, dtype=torch.int32)

    def row(form: str, ours: Callable[[], None], peer: Callable[[Select, Draw], torch.Tensor]) -> None:
        our_ms = median_ms(ours)
        ctx.check()
        ways = itertools.product(selections(k, vocab), [draw_by_search, draw_by_multinomial])
        their_ms = min(median_ms(functools.partial(peer, *way)) for way in ways)
        print(f"| {form} | {k or 'none'} | {batch} | {our_ms:.3f} | {their_ms:.3f} | {their_ms / our_ms:.1f} |")

    row(
        "probabilities",
        lambda: winnow.top_k_top_p_sampling_from_probs(ctx, probs, k, TOP_P, tokens),
        lambda select, draw: from_probs(probs, k, select, draw),
    )
    row(
        "logits",
        lambda: winnow.sample_from_logits(ctx, logits, settings, tokens),
        lambda select, draw: from_logits(logits, table, k, select, draw),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--top-k", type=int, nargs="+", default=[50, 1000, 0])
    parser.add_argument("--vocab", type=int, default=128256, help="a multiple of 32")
    args = parser.parse_args()

    ctx = start_at_equal_threads(f", vocab: {args.vocab}")
    print("| Form | k | Batch | Winnow, ms | PyTorch, ms | Speed-up |\n|---|--:|--:|--:|--:|--:|")
    for k, batch in itertools.product(args.top_k, args.batch):
        compare(ctx, batch, args.vocab, k)


if __name__ == "__main__":
    main()
