"""penalties/vV_bB_nN: `apply_penalties` on float logits, with N table entries for each row."""

import random
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch
import winnow
from case_family import Call, Case, Check, Family, Fields, Peer, round_up, sample_log_uniform
from graph_timing import plan_input_sets

REPETITION, FREQUENCY, PRESENCE = 1.1, 0.2, 0.3
FREE_ENTRY_COUNT = 4
VOCABULARY_SIZES = [32000, 50304, 128256, 129280, 151936, 201088, 262144]

Penalize = Callable[[int, torch.Tensor], None]
"""Applies the penalties of the set with the given index to `logits [batch, vocab]`, in place."""


class FrequencyTables:
    """A table for each set. A row has distinct random tokens with counts of 1 to 4, and then the free entries."""

    def __init__(self, device: str, set_count: int, batch: int, vocab: int, entry_count: int) -> None:
        token_count = entry_count - FREE_ENTRY_COUNT
        if not 0 < token_count <= vocab:
            raise ValueError(f"entry_count {entry_count} is outside ({FREE_ENTRY_COUNT}, {vocab + FREE_ENTRY_COUNT}]")
        self.device, self.batch, self.vocab = device, batch, vocab
        # One token from each of `token_count` equal ranges of the vocabulary, in random order.
        shape, range_size = (set_count, batch, token_count), vocab // token_count
        ranges = torch.rand(shape, device=device).argsort()
        self.tokens = range_size * ranges + torch.randint(range_size, shape, device=device)
        self.counts = torch.randint(1, 5, shape, dtype=torch.int32, device=device)
        free_entry = torch.tensor([-1, 0], dtype=torch.int32, device=device)
        self.initial_data = free_entry.repeat(set_count, batch, entry_count, 1)
        self.initial_data[:, :, :token_count] = torch.stack([self.tokens.int(), self.counts], dim=-1)
        self.data = self.initial_data.clone()
        self.offsets = entry_count * torch.arange(batch + 1, dtype=torch.int32, device=device)

    def reset(self) -> None:
        self.data.copy_(self.initial_data)

    def get_winnow_penalties(self, set_index: int) -> winnow.Penalties:
        table = winnow.FrequencyTable(self.data[set_index].flatten(0, 1), self.offsets)
        return winnow.Penalties(table, repetition=REPETITION, frequency=FREQUENCY, presence=PRESENCE)

    def compute_reference(self, set_index: int, logits: torch.Tensor) -> torch.Tensor:
        values = logits.gather(1, self.tokens[set_index])
        values = torch.where(values > 0, values / REPETITION, values * REPETITION)
        return logits.scatter(1, self.tokens[set_index], values - FREQUENCY * self.counts[set_index] - PRESENCE)

    @cached_property
    def dense_counts(self) -> torch.Tensor:
        """The tables in vLLM's format, `[sets, batch, vocab]`."""
        return self.counts.new_zeros(len(self.counts), self.batch, self.vocab).scatter_(2, self.tokens, self.counts)

    def make_vllm_penalize(self) -> Penalize:
        from vllm.v1.worker.gpu.sample.penalties import apply_penalties

        counts = self.dense_counts
        prompt_masks = counts.new_zeros(len(counts), self.batch, round_up(self.vocab, 32) // 32)
        requests = torch.arange(self.batch, dtype=torch.int32, device=self.device)
        draft_tokens, draft_positions = torch.zeros_like(requests), torch.zeros_like(requests)
        factors = [torch.full((self.batch,), value, device=self.device) for value in (REPETITION, FREQUENCY, PRESENCE)]
        return lambda i, logits: apply_penalties(
            logits, requests, draft_tokens, draft_positions, *factors, prompt_masks[i], counts[i]
        )


class PenaltyCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx = ctx
        vocab, batch, entry_count = int(fields["vocab"]), int(fields["batch"]), int(fields["entries"])
        # An entry has 8 bytes, and accesses one 32-byte sector of the logits.
        self.sets = plan_input_sets((8 + 32) * batch * entry_count, 8 * batch * vocab)
        self.tables = FrequencyTables(ctx.device, self.sets.size, batch, vocab, entry_count)
        self.logits = torch.empty(self.sets.size, batch, vocab, device=ctx.device).normal_(std=3)

    def make_call(self, penalize: Penalize) -> Call:
        def update_logits(set_index: int) -> torch.Tensor:
            penalize(set_index, self.logits[set_index])
            return self.logits[set_index]

        return update_logits

    def make_winnow_call(self) -> Call:
        return self.make_call(
            lambda i, logits: winnow.apply_penalties(self.ctx, logits, self.tables.get_winnow_penalties(i))
        )

    def list_peers(self) -> Iterator[Peer]:
        yield Peer("vLLM's penalties", "apply_penalties", lambda: self.make_call(self.tables.make_vllm_penalize()))

    def make_check(self, set_index: int) -> Check:
        expected = self.tables.compute_reference(set_index, self.logits[set_index])
        return partial(torch.testing.assert_close, expected=expected, rtol=1e-5, atol=1e-5)


def generate_name(generator: random.Random) -> str:
    batch, entry_count = sample_log_uniform(generator, 1, 256), sample_log_uniform(generator, 64, 8192)
    return f"penalties/v{generator.choice(VOCABULARY_SIZES)}_b{batch}_n{entry_count}"


FAMILIES = [
    Family(
        r"penalties/v(?P<vocab>\d+)_b(?P<batch>\d+)_n(?P<entries>\d+)",
        PenaltyCase,
        ["penalties/v128256_b128_n1024"],
        generate_name,
    )
]
