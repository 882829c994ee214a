"""PyTorch's default integer type, 16-bit settings and ordinary mask shapes give the results of int32 and float."""

import re
from pathlib import Path

import pytest
import torch
import winnow
from small_attention import attend, attention_inputs
from test_masked_attention import assert_matches, causal, inputs
from test_masked_attention import attend as attend_masked
from test_prefill import COLUMNS, POSITIONS, Batch

HALF_TYPES = [torch.bfloat16, torch.float16]


def assert_int64_matches_int32(device, compute):
    """`compute(integers)` returns tensors, and makes each integer argument with `integers(values)`."""
    results = [
        compute(lambda values, dtype=dtype: torch.as_tensor(values, device=device).to(dtype, copy=True))
        for dtype in (torch.int32, torch.int64)
    ]
    for expected, actual in zip(*results, strict=True):
        assert expected.any()
        assert actual.tolist() == expected.tolist()


def test_int64_decode_step(ctx, device, path):
    rows, keys = torch.randn(75, 576, device=device), torch.randn(75, 128, device=device)
    q = torch.randn(75, 16, 576, device=device).bfloat16()
    codes = torch.randn(75, 8, 128, device=device).to(torch.float8_e4m3fn)
    queries = winnow.IndexQueries(codes, torch.ones(75, 8, device=device))

    def compute(integers):
        table, lengths = integers([[2, 0], [1, -1]]), integers([0, 0])
        batch = winnow.RaggedBatch(integers([0, 70, 75]), lengths)
        cache = winnow.PagedCache(torch.zeros(3, 1, 64, 656, dtype=torch.uint8, device=device), table)
        index_codes = torch.zeros(3, 64, 128, dtype=torch.uint8, device=device)
        index_cache = winnow.IndexCache(index_codes, torch.zeros(3, 64, device=device), table)
        indices, counts = integers(torch.zeros(75, 32)), integers(torch.zeros(75))
        output = torch.empty(75, 16, 512, device=device)
        winnow.append(ctx, rows, batch, cache)
        winnow.append_index_keys(ctx, keys, batch, index_cache)
        winnow.select_tokens(ctx, queries, index_cache, batch, indices, counts=counts, path=path)
        selection = winnow.SparseIndices(indices, token_lengths=counts)
        winnow.sparse_mla_attention(ctx, q, cache, selection, 0.1, output, batch=batch, path=path)
        winnow.advance(ctx, batch)
        ctx.check()
        return indices, counts, output, lengths

    assert_int64_matches_int32(device, compute)


def test_int64_sampling_and_top_k(ctx, device):
    logits = torch.randn(3, 500, device=device)

    def compute(integers):
        top_k, tokens, random = integers([1, 7, 40]), integers(torch.zeros(2, 3)), winnow.Philox(1)
        indices, counts = integers(torch.zeros(2, 3, 40)), integers(torch.zeros(2, 3))
        winnow.sample_from_logits(ctx, logits, winnow.SamplingSettings(top_k=top_k), tokens[0], random=random)
        slab = {"slab_indices": indices[0], "slab_counts": counts[0], "top_k_max": 40}
        winnow.top_k_top_p_sampling_from_probs(ctx, logits.softmax(1), top_k, 0.9, tokens[1], random=random, **slab)
        winnow.top_k_indices(ctx, logits, indices[1], lengths=integers([500, 9, 100]), counts=counts[1])
        ctx.check()
        return tokens, indices, counts

    assert_int64_matches_int32(device, compute)


def test_int64_masked_attention(ctx, device, path):
    q, k, v = inputs(device, 2, 4, 16)
    bias = torch.randn(2, 4, 16, device=device)

    def compute(integers):
        mask = winnow.MaterializedMask(bias, integers([12, 10]))
        mask = winnow.intersect(mask, winnow.PaddingMask(integers([9, 16])))
        dense = attend_masked(ctx, q, k, v, mask, key_lengths=integers([16, 14]), path=path)
        ragged, offsets = (
            torch.empty_like(q[0].transpose(0, 1)),
            {"cu_q": integers([0, 1, 4]), "cu_k": integers([0, 6, 16])},
        )
        tensors = (x[0].transpose(0, 1) for x in (q, k, v))
        winnow.masked_attention(ctx, *tensors, winnow.CausalMask(), ragged, **offsets, path=path)
        ctx.check()
        return dense, ragged

    assert_int64_matches_int32(device, compute)


def test_int64_prefill(ctx, device):
    batch = Batch(torch.randn(24, 2, 64, 128, device=device).bfloat16())
    q = torch.randn(len(POSITIONS), 2, 4, 64, device=device).bfloat16()

    def compute(integers):
        cache, regions = winnow.KvCache(batch.storage, integers(batch.table)), integers(batch.regions)
        rows = winnow.QueryRows(integers(batch.owners), integers(POSITIONS))
        offsets = winnow.make_indptr(integers(POSITIONS).cpu(), COLUMNS)
        output, gathered = torch.empty_like(q), q.new_empty(2, offsets[-1], 64)
        winnow.region_attention(ctx, q, cache, rows, regions, 0.1, output)
        winnow.gather_prefill_kv(ctx, cache, rows, regions[:, 0], integers(offsets), *gathered)
        ctx.check()
        return output, gathered

    assert_int64_matches_int32(device, compute)


def test_value_past_int32_is_a_fault(ctx, device, path):
    q, rows, indices = attention_inputs(device)
    indices, status = indices.long(), torch.zeros(3, dtype=torch.int32, device=device)
    indices[1, 5] += 1 << 32
    attend(ctx, q, rows, indices, status=status, path=path)
    assert status.tolist() == [0, winnow.Fault.index_out_of_range, 0]
    lengths = torch.tensor([4, 4, (1 << 32) + 4], device=device)
    winnow.top_k_indices(ctx, q[:, 0], indices[:, :2], lengths=lengths, status=status)
    assert status.tolist() == [0, 0, winnow.Fault.index_out_of_range]


@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_16_bit_probabilities_and_settings(ctx, device, dtype):
    logits = torch.randn(32, 500, device=device)
    probs, setting = logits.softmax(1).to(dtype), (0.4 + torch.rand(32, device=device) / 2).to(dtype)

    def sample(probs, setting):
        tokens, random = torch.empty(2, 32, dtype=torch.int64, device=device), winnow.Philox(1)
        winnow.top_k_top_p_sampling_from_probs(ctx, probs, 50, setting, tokens[0], random=random)
        settings = winnow.SamplingSettings(temperature=setting, top_p=setting, min_p=setting / 8)
        winnow.sample_from_logits(ctx, logits, settings, tokens[1], random=random)
        ctx.check()
        return tokens.tolist()

    assert sample(probs, setting) == sample(probs.float(), setting.float())


@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_16_bit_sinks(ctx, device, path, dtype):
    sparse, dense = attention_inputs(device), (*inputs(device, 2, 4, 16), winnow.CausalMask())
    sink = torch.randn(8, device=device).to(dtype)
    for compute, arguments in ((attend, sparse), (attend_masked, dense)):
        actual, expected, no_sink = (
            compute(ctx, *arguments, attn_sink=x, path=path) for x in (sink, sink.float(), None)
        )
        assert actual.equal(expected)
        assert not actual.equal(no_sink)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.int32, torch.uint8])
@pytest.mark.parametrize("shape", [(2, 1, 1, 90), (70, 90), (1, 90), (1, 8, 1, 90), (2, 1, 70, 90)])
def test_masks_broadcast_as_in_pytorch(ctx, device, path, dtype, shape):
    q, k, v = inputs(device, 2, 70, 90)
    is_unmasked = torch.rand(shape, device=device) < 0.7
    output = attend_masked(ctx, q, k, v, winnow.MaterializedMask(is_unmasked.to(dtype)), path=path)
    assert_matches(output, q, k, v, is_unmasked)


def test_bias_with_a_strided_last_axis(ctx, device, path):
    q, k, v = inputs(device, 2, 70, 90)
    bias = torch.randn(70, 90, 8, device=device).permute(2, 0, 1)[None]  # As T5 makes it.
    output = attend_masked(ctx, q, k, v, winnow.MaterializedMask(bias), path=path)
    assert output.equal(attend_masked(ctx, q, k, v, winnow.MaterializedMask(bias.contiguous()), path=path))
    assert_matches(output, q, k, v, bias.contiguous())


def test_sliding_window_causal_name(ctx, device, path):
    q, k, v = inputs(device, 2, 70, 90)
    output = attend_masked(ctx, q, k, v, winnow.mask_named("sliding_window_causal", 5), path=path)
    assert_matches(output, q, k, v, causal(70, 90, device, window=5))


def test_bitmask_excludes_a_padded_vocabulary(ctx, device):
    logits, tokens = torch.zeros(1, 4096, device=device), torch.tensor([-1], device=device)
    logits[0, 124 * 32 - 1], logits[0, 124 * 32 :] = 1, 2
    allowed = torch.full((1, 124), -1, dtype=torch.int32, device=device)
    winnow.sample_from_logits(ctx, logits, winnow.SamplingSettings(allowed=allowed, temperature=0.0), tokens)
    ctx.check()
    assert tokens.tolist() == [124 * 32 - 1]


def test_negative_placeholder_takes_no_penalty(ctx, device):
    history = winnow.make_frequency_data([[2, -200, 2]], spare=0)
    data = torch.tensor(history.data, dtype=torch.int32, device=device).view(-1, 2)
    table, logits = (
        winnow.FrequencyTable(data, torch.tensor(history.offsets, device=device)),
        torch.zeros(1, 256, device=device),
    )
    winnow.apply_penalties(ctx, logits, winnow.Penalties(table, frequency=1.0))
    ctx.check()
    assert logits[0].tolist() == [0, 0, -2] + [0] * 253


def test_every_fault_is_bound():
    header = (Path(__file__).parents[2] / "include/winnow/error.hpp").read_text()
    declared = {name: int(value) for name, value in re.findall(r"^  (\w+) = (\d+),", header, re.MULTILINE)}
    assert {fault.name: fault.value for fault in winnow.Fault} == declared
