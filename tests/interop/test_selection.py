"""Selection against transformers' DeepseekV32Indexer and against PyTorch."""

import inspect

import pytest
import torch
import winnow
from test_deepseek import CONTEXT, KEYS, PAGE, bf16_weights, layer_error, reference
from transformers.models.deepseek_v32.modeling_deepseek_v32 import apply_rotary_pos_emb

HEADS, WIDTH, ROTARY, QUERIES = 64, 128, 64, 256


def through_fp8(x):
    scale = (x.abs().amax(-1, keepdim=True) / 448).clamp(min=1e-4).log2().ceil().exp2()
    return (x / scale).to(torch.float8_e4m3fn).float() * scale


def give_indexer_fp8(seen):
    """Rotates and rounds the indexer's queries and keys on their way in. Its scoring and its top-k stay its own."""
    indexer = seen.layer.indexer
    seen.index_k = torch.empty(0, WIDTH)

    def take_over_rotation(_, args, kwargs):
        bound = inspect.signature(indexer.forward).bind(*args, **kwargs)
        cos, sin = seen.angles = bound.arguments["position_embeddings"]
        bound.arguments["position_embeddings"] = torch.ones_like(cos), torch.zeros_like(sin)
        return bound.args, bound.kwargs

    def rotated(x):
        turned, _ = apply_rotary_pos_emb(x[..., :ROTARY], x[..., :ROTARY], *seen.angles, unsqueeze_dim=2)
        return torch.cat([turned, x[..., ROTARY:]], -1)

    def round_queries(_, inputs, output):
        q = rotated(output.unflatten(-1, (HEADS, WIDTH)))
        seen.index_q = q[0].cpu()
        return through_fp8(q).flatten(2)

    def round_keys(_, inputs, output):
        k = rotated(output[:, :, None])[:, :, 0]
        seen.index_k = torch.cat([seen.index_k, k[0].cpu()])
        return through_fp8(k)

    indexer.register_forward_pre_hook(take_over_rotation, with_kwargs=True)
    indexer.wq_b.register_forward_hook(round_queries)
    indexer.k_norm.register_forward_hook(round_keys)
    indexer.weights_proj.register_forward_hook(lambda _, inputs, output: setattr(seen, "index_w", output[0].cpu()))
    indexer.register_forward_hook(lambda _, inputs, output: setattr(seen, "all_indices", output[0].cpu()))


def batch_of(tokens, cached, device):
    return winnow.RaggedBatch(*(torch.tensor(x, dtype=torch.int32, device=device) for x in ([0, tokens], [cached])))


def select(ctx, device, path, seen):
    """For the last QUERIES tokens. Each page holds its codes and then its scales, as DeepGEMM's do."""
    pages = torch.zeros(CONTEXT // PAGE, PAGE * (WIDTH + 4), dtype=torch.uint8, device=device)
    cache = winnow.IndexCache(
        pages[:, : PAGE * WIDTH].unflatten(1, (PAGE, WIDTH)),
        pages[:, PAGE * WIDTH :].view(torch.float32),
        torch.randperm(len(pages), dtype=torch.int32, device=device)[None],
    )
    winnow.append_index_keys(ctx, seen.index_k.to(device), batch_of(CONTEXT, 0, device), cache)
    codes = torch.empty(QUERIES, HEADS, WIDTH, dtype=torch.float8_e4m3fn, device=device)
    weights = seen.index_w.to(device) * (HEADS * WIDTH) ** -0.5
    winnow.quantize_index_queries(ctx, seen.index_q.to(device), codes, weights, weights=weights)
    arguments = (ctx, winnow.IndexQueries(codes, weights), cache, batch_of(QUERIES, CONTEXT - QUERIES, device))
    indices = torch.empty(QUERIES, KEYS, dtype=torch.int32, device=device)
    scores = torch.empty(QUERIES, CONTEXT, device=device)
    winnow.select_tokens(*arguments, indices, path=path)
    winnow.index_scores(*arguments, scores, path=path)
    ctx.check()
    return indices.cpu(), scores.cpu()


def test_select_tokens_chooses_what_the_indexer_does(ctx, device, path):
    seen = reference(16, HEADS, give_indexer_fp8)
    indices, scores = select(ctx, device, path, seen)
    dots = (through_fp8(seen.index_q).double() @ through_fp8(seen.index_k).double().T).relu()
    exact = (seen.index_w.double()[:, None] @ dots)[:, 0] * (HEADS * WIDTH) ** -0.5
    visible = torch.ones(QUERIES, CONTEXT, dtype=torch.bool).tril(CONTEXT - QUERIES)
    largest = (exact * visible).abs().amax(1, keepdim=True)
    assert torch.equal(~scores.isnan(), visible)
    error = ((scores - exact) / largest)[visible].abs().max().item()
    assert error <= 2e-3

    ours, theirs = (torch.zeros_like(visible).scatter(1, i.long(), True) for i in (indices, seen.all_indices))
    kth = exact.gather(1, seen.all_indices.long()).amin(1, keepdim=True)
    print(f"scores within {error:.1e}, {(ours & ~theirs).sum()} of {theirs.sum()} choices differ ", end="")
    assert (ours.sum(1) == KEYS).all()
    assert (((exact - kth).abs() / largest)[ours != theirs] <= 2 * error + 1e-6).all()


def test_select_tokens_and_mla_decode_reproduce_the_layer(ctx, device, path):
    seen = reference(16, HEADS, give_indexer_fp8)
    indices = select(ctx, device, path, seen)[0][-len(seen.indices) :]
    assert layer_error(ctx, device, seen, indices, winnow.CacheFormat.bf16, bf16_weights, path) <= 2e-2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_top_k_indices_equals_a_stable_sort(ctx, device, dtype):
    scores = torch.randn(5, 50257, device=device).to(dtype)
    indices = torch.empty(5, 1000, dtype=torch.int32, device=device)
    values = torch.empty(5, 1000, device=device)
    winnow.top_k_indices(ctx, scores, indices, values=values)
    ctx.check()
    expected = scores.sort(descending=True, stable=True).indices[:, :1000].sort().values
    assert torch.equal(indices.long(), expected)
    assert torch.equal(values, scores.gather(1, expected).float())
    winnow.top_k_indices(ctx, scores, indices, sort_by_value=True)
    assert torch.equal(indices.long(), scores.sort(descending=True, stable=True).indices[:, :1000])


def test_regions_are_summarised_scored_and_chosen_as_in_pytorch(ctx, device):
    tokens, topk = 203, 6
    keys, gates = torch.randn(2, tokens, 256, device=device).bfloat16()
    codes = torch.zeros(4, 8, 256, device=device).to(torch.float8_e4m3fn)
    cache = winnow.SummaryCache(codes, torch.arange(4, dtype=torch.int32, device=device)[None])
    batch = batch_of(tokens, 0, device)
    winnow.summarize_regions(ctx, keys, gates, batch, cache, torch.empty(1, 8, 512, device=device))
    q = torch.randn(tokens, 2, 4, 256, device=device).to(torch.float8_e4m3fn)
    weights = torch.randn(tokens, 2, 4, device=device)
    scores = torch.empty(tokens, 2, 25, device=device)
    regions = torch.empty(tokens, 2, topk + 1, dtype=torch.int32, device=device)
    winnow.region_scores(ctx, winnow.RegionQueries(q, weights), cache, batch, scores)
    winnow.select_regions(ctx, winnow.RegionQueries(q, weights), cache, batch, regions)
    ctx.check()

    summaries = codes.float().flatten(0, 1)[:25]
    means = (gates[:200].float().view(25, 8, -1).softmax(1) * keys[:200].view(25, 8, -1)).sum(1)
    torch.testing.assert_close(summaries, means, rtol=2**-4 + 2**-7, atol=2**-9)
    expected = (weights[-1, :, :, None] * (q[-1].float() @ summaries.T).relu()).sum(1)
    torch.testing.assert_close(scores[-1], expected, rtol=0, atol=2e-3 * expected.abs().max().item())
    best = scores[-1].sort(descending=True, stable=True).indices[:, :topk].sort().values
    assert regions[-1].tolist() == [[*row, 25] for row in best.tolist()]
    assert regions[20].tolist() == 2 * [[-1, -1, -1, -1, 0, 1, 2]]


def decode_mxfp4(codes, block_scales):
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=codes.device)
    values = torch.cat([magnitudes, -magnitudes])[torch.stack([codes % 16, codes // 16], -1).flatten(-2).long()]
    return values * (block_scales.float() - 127).exp2().repeat_interleave(32, -1)


def test_a_later_layer_selects_mxfp4_keys_from_an_earlier_layers_blocks(ctx, device):
    tokens, block_count, k = 203, 5, 12
    keys, q = torch.randn(tokens, WIDTH, device=device), torch.randn(tokens, 16, WIDTH, device=device)
    key_codes, key_scales = (torch.empty(1, tokens, size, dtype=torch.uint8, device=device) for size in (64, 4))
    q_codes, q_scales = (torch.empty(tokens, 16, size, dtype=torch.uint8, device=device) for size in (64, 4))
    table, batch = torch.zeros(1, 1, dtype=torch.int32, device=device), batch_of(tokens, 0, device)
    cache = winnow.IndexCache(key_codes, None, table, block_scales=key_scales)
    weights, later_weights = torch.randn(2, tokens, 16, device=device)
    winnow.append_index_keys(ctx, keys, batch, cache)
    winnow.quantize_index_queries(ctx, q, q_codes, weights, weights=weights, block_scales=q_scales)
    blocks, indices = (torch.empty(tokens, size, dtype=torch.int64, device=device) for size in (block_count, k))
    queries, later_queries = (winnow.IndexQueries(q_codes, w, block_scales=q_scales) for w in (weights, later_weights))
    winnow.select_tokens(ctx, queries, cache, batch, indices, selected_blocks=blocks)
    winnow.select_tokens(ctx, later_queries, cache, batch, indices, candidate_blocks=blocks)
    ctx.check()

    decoded_keys = decode_mxfp4(key_codes, key_scales)[0]
    assert (decoded_keys - keys).norm() < 0.15 * keys.norm()
    terms = (decode_mxfp4(q_codes, q_scales)[-1] @ decoded_keys.T).relu()
    top_blocks = (weights[-1] @ terms)[:200].view(25, 8).amax(1).topk(block_count - 1).indices
    assert blocks[-1].tolist() == [*sorted(top_blocks.tolist()), 25]
    is_candidate = torch.isin(torch.arange(tokens, device=device) // 8, blocks[-1])
    expected = (later_weights[-1] @ terms).where(is_candidate, -torch.inf).topk(k).indices
    assert indices[-1].tolist() == sorted(expected.tolist())
