"""The Python bindings of the sampling and frequency ops, against PyTorch."""

import pytest
import torch
import winnow


def ints(values: list, device: str) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device=device)


def test_slab_is_a_stable_sort(ctx: winnow.Context, device: str) -> None:
    probs = torch.randn(5, 9000, device=device).round(decimals=1).exp()
    values, indices = torch.empty(5, 300, device=device), torch.empty(5, 300, dtype=torch.int32, device=device)
    winnow.top_k_probs_to_slab(ctx, probs, 300, values, indices)
    ctx.check()
    expected = probs.sort(descending=True, stable=True)
    assert values.equal(expected.values[:, :300])
    assert indices.long().equal(expected.indices[:, :300])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_logprobs_are_those_of_the_softmax(ctx: winnow.Context, device: str, dtype: torch.dtype) -> None:
    logits = (3 * torch.randn(64, 5000, device=device)).to(dtype)
    temperature = torch.linspace(0.5, 2, 64, device=device)
    tokens, logprobs = ints([0] * 64, device), torch.empty(64, device=device)
    state = torch.tensor([7, 0], device=device)
    settings = winnow.SamplingSettings(temperature=temperature)
    winnow.sample_from_logits(ctx, logits, settings, tokens, random=winnow.Generator(state), logprobs=logprobs)
    ctx.check()
    expected = (logits.double() / temperature[:, None]).log_softmax(-1).gather(1, tokens.long()[:, None])[:, 0]
    torch.testing.assert_close(logprobs.double(), expected, rtol=0, atol=1e-5)
    assert state.tolist() == [7, 32 * 64]


def test_shards_give_the_token_of_the_whole_row(ctx: winnow.Context, device: str) -> None:
    logits = 3 * torch.randn(8, 6000, device=device)
    settings = winnow.SamplingSettings(top_k=40, top_p=0.9)
    values, indices = torch.empty(2, 8, 40, device=device), torch.empty(2, 8, 40, dtype=torch.int32, device=device)
    for rank, shard in enumerate(logits.chunk(2, dim=1)):
        winnow.top_k_logits_to_slab(ctx, shard, winnow.Shard(3000 * rank, 6000), settings, values[rank], indices[rank])
    seeds, (whole, gathered) = torch.arange(8, device=device), ints([[0] * 8, [1] * 8], device)
    winnow.sample_from_logits(ctx, logits, settings, whole, random=winnow.RowStreams(seeds, 0 * seeds))
    winnow.sample_from_slabs(ctx, values, indices, settings, gathered, random=winnow.RowStreams(seeds, 0 * seeds))
    ctx.check()
    assert gathered.equal(whole)


def test_counts_and_penalties(ctx: winnow.Context, device: str) -> None:
    counts = winnow.regrow(winnow.make_frequency_data([[3]], spare=0), spare=1)
    data, offsets = ints(counts.data, device).view(-1, 2), ints(counts.offsets, device)
    winnow.update_frequency_data(ctx, data, offsets, ints([1], device))
    winnow.update_frequency_data(ctx, data, offsets, ints([[3, 2]], device), ints([1], device))
    logits = torch.tensor([[2, -1, 0.5, 3]], device=device)
    table = winnow.FrequencyTable(data, offsets)
    winnow.apply_penalties(ctx, logits, winnow.Penalties(table, repetition=2, frequency=0.5, presence=0.25))
    ctx.check()
    assert logits.tolist() == [[2, -2.75, 0.5, 0.25]]
