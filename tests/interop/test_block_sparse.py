"""Region selection and attention against whole layers of MiniMax-M3, Qwen4 and GLM-5.3-Flash in transformers.

The heads have their real widths. The models run in float32, and select few regions, so that a short context is sparse.
"""

import itertools

import pytest
import torch
import winnow

minimax = pytest.importorskip("transformers.models.minimax_m3_vl.modeling_minimax_m3_vl")
qwen4 = pytest.importorskip("transformers.models.qwen4_moe.modeling_qwen4_moe")
glm5 = pytest.importorskip("transformers.models.glm5_next.modeling_glm5_next")

LENGTH, HIDDEN_WIDTH, PAGE = 772, 256, 48
PAGE_COUNT = LENGTH // PAGE + 1
CHUNK_ENDS = [3, 130, 131, 509, 762, *range(763, LENGTH + 1)]
COMMON_CONFIG = {"hidden_size": HIDDEN_WIDTH, "num_hidden_layers": 1, "layer_types": ["indexed_attention"]}
POOLED_LAYOUT = winnow.RegionLayout(4, winnow.RegionBoundary.complete_regions)
POOLED_BUDGET = 128
"""The tokens that Qwen4 and GLM select."""


def make_attention(attention_class, config):
    config._attn_implementation = "eager"
    attention = attention_class(config, 0).eval().requires_grad_(False)
    for weight in attention.parameters():
        if weight.ndim == 2 and weight.shape[0] > POOLED_LAYOUT.region_size:
            weight.normal_(std=weight.shape[1] ** -0.5)
        else:
            weight.add_(0.3 * torch.randn_like(weight))
    return attention


def make_rope_parameters(rotary_fraction):
    return {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": rotary_fraction}


def make_page_table(device):
    return torch.randperm(PAGE_COUNT, device=device)[None]


def list_chunks(device):
    """Yields the tokens and the batch of uneven chunks, and then of single tokens."""
    for start, end in itertools.pairwise([0, *CHUNK_ENDS]):
        offsets, lengths = torch.tensor([0, end - start], device=device), torch.tensor([start], device=device)
        yield slice(start, end), winnow.RaggedBatch(offsets, lengths)


class RegionSelector:
    """An indexer on Winnow's ops, with bfloat16 keys. `store_keys(tokens, batch, cache)` writes a chunk's keys."""

    def __init__(self, ctx, q, weights, store_keys, column_count, local_count=0, **options):
        self.ctx, self.store_keys, self.local_count, self.options = ctx, store_keys, local_count, options
        self.layout, device = options["layout"], ctx.device
        self.q, self.weights = q.to(device, torch.bfloat16), None if weights is None else weights.to(device)
        keys = torch.full((PAGE_COUNT, PAGE, q.shape[-1]), torch.nan, dtype=torch.bfloat16, device=device)
        self.cache = winnow.IndexCache(keys, None, make_page_table(device))
        self.regions = torch.empty(*q.shape[:2], column_count, dtype=torch.int64, device=device)
        self.scores = torch.empty(*q.shape[:2], LENGTH // self.layout.region_size + 1, device=device)

    def select_regions(self, tokens, batch):
        self.store_keys(tokens, batch, self.cache)
        queries = winnow.RegionQueries(self.q[tokens], None if self.weights is None else self.weights[tokens])
        inputs = self.ctx, queries, self.cache, batch
        winnow.select_regions(*inputs, self.regions[tokens], local_count=self.local_count, **self.options)
        winnow.region_scores(*inputs, self.scores[tokens], **self.options)
        return self.regions[tokens]

    def break_near_ties(self, model_scores):
        """Returns `model_scores [tokens, groups, regions]`, each moved by its row's error towards Winnow's choice.

        So the model selects Winnow's regions if they differ from its own only at near-ties. Otherwise one different
        region would dominate the error of the output.
        """
        errors = (self.scores.cpu()[..., : model_scores.shape[-1]] - model_scores).nan_to_num(0, 0, 0)
        assert errors.norm() < 0.01 * model_scores[errors != 0].norm()
        is_selected = (self.regions.cpu()[..., None] == torch.arange(model_scores.shape[-1])).any(2)
        return model_scores + torch.where(is_selected, 1.01, -1.01) * errors.abs().amax(-1, keepdim=True)

    def check_tokens(self, model_tokens):
        """Checks that the regions have exactly the positions of `model_tokens [tokens, groups, K]`."""
        device = self.ctx.device
        batch = winnow.RaggedBatch(torch.tensor([0, LENGTH], device=device), torch.tensor([0], device=device))
        indices = self.regions.new_empty(LENGTH, model_tokens.shape[-1])
        for regions, expected in zip(self.regions.split(1, 1), model_tokens.unbind(1), strict=True):
            winnow.expand_regions(self.ctx, regions, batch, self.layout, indices)
            assert indices.cpu().sort().values.equal(expected.long().sort().values)
        assert (indices[-1] >= 0).sum() < LENGTH * 0.6


def attend_to_regions(ctx, selector, q, keys, values, scale):
    """Takes `[1, heads, tokens, D]`, and returns `[tokens, heads * D]`."""
    device, (_, group_count, _, width) = ctx.device, keys.shape
    q, keys, values = (x[0].transpose(0, 1).contiguous().to(device, torch.bfloat16) for x in (q, keys, values))
    q = q.unflatten(1, (group_count, -1))
    cache = winnow.KvCache(q.new_full((PAGE_COUNT, group_count, PAGE, 2 * width), torch.nan), make_page_table(device))
    output, positions = torch.empty_like(q), torch.arange(LENGTH, device=device)
    for tokens, batch in list_chunks(device):
        winnow.append_kv(ctx, keys[tokens], values[tokens], batch, cache)
        rows = winnow.QueryRows(torch.zeros_like(positions[tokens]), positions[tokens])
        regions = selector.select_regions(tokens, batch)
        winnow.region_attention(ctx, q[tokens], cache, rows, regions, scale, output[tokens], layout=selector.layout)
    ctx.check()
    return output.cpu().float().flatten(1)


def make_pooled_selector(ctx, q, weights, keys, gates, compressor):
    state = torch.empty(1, POOLED_LAYOUT.region_size, 2 * keys.shape[1], device=ctx.device)

    def store_keys(tokens, batch, cache):
        chunk_gates = None if gates is None else gates[tokens].to(ctx.device)
        winnow.compress_tokens(ctx, keys[tokens].to(ctx.device), chunk_gates, compressor, batch, state, cache)

    column_count = POOLED_BUDGET // POOLED_LAYOUT.region_size + 1
    return RegionSelector(ctx, q[:, None], weights[:, None], store_keys, column_count, layout=POOLED_LAYOUT)


def patch_pooled_selection(monkeypatch, modeling, selector):
    select = modeling.select_compression_indices

    def select_and_check(scores, *args, **kwargs):
        tokens = select(selector.break_near_ties(scores.transpose(0, 1)).transpose(0, 1), *args, **kwargs)
        selector.check_tokens(tokens.transpose(0, 1))
        return tokens

    monkeypatch.setattr(modeling, "select_compression_indices", select_and_check)


def check_layer(modeling, attention, hidden, output, **arguments):
    mask = modeling.create_compression_mask(
        config=attention.config, inputs_embeds=hidden, attention_mask=None, cache=None
    )
    expected = attention(hidden, attention_mask=mask, **arguments)[0][0]
    error = (attention.o_proj(output) - expected).norm(dim=1) / expected.norm(dim=1)
    print(f"the worst token's relative L2 error is {error.max():.4f}")
    assert error.max() < 2e-2


def test_minimax_m3_layer(ctx, monkeypatch):
    config = minimax.MiniMaxM3VLTextConfig(
        **COMMON_CONFIG,
        num_attention_heads=32,
        num_key_value_heads=2,
        index_n_heads=2,
        index_topk_blocks=4,
        index_local_blocks=2,
        rope_parameters=make_rope_parameters(0.5),
    )
    attention, hidden = make_attention(minimax.MiniMaxM3VLAttention, config), torch.randn(1, LENGTH, HIDDEN_WIDTH)
    cos, sin = minimax.MiniMaxM3VLRotaryEmbedding(config)(hidden, torch.arange(LENGTH)[None])

    def project(projection):
        return projection(hidden).view(1, LENGTH, -1, 128).transpose(1, 2)

    def compute_queries_and_keys(module):
        q, keys = module.q_norm(project(module.q_proj)), module.k_norm(project(module.k_proj))
        return minimax.apply_rotary_pos_emb(q, keys, cos, sin)

    index_q, index_keys = compute_queries_and_keys(attention.indexer)
    selector = RegionSelector(
        ctx,
        index_q.permute(2, 1, 0, 3).contiguous(),
        None,
        lambda tokens, *rest: winnow.append_index_keys(ctx, index_keys[0, 0, tokens].to(ctx.device), *rest),
        config.index_topk_blocks,
        config.index_local_blocks - 1,
        layout=winnow.RegionLayout(config.index_block_size),
        keys=winnow.RegionKeys.per_token,
        activation=winnow.IndexActivation.identity,
    )
    values = project(attention.v_proj)
    output = attend_to_regions(ctx, selector, *compute_queries_and_keys(attention), values, attention.scaling)

    select = minimax.select_topk_indices

    def select_blocks(scores, k):
        return select(selector.break_near_ties(scores[0].transpose(0, 1)).transpose(0, 1)[None], k)

    monkeypatch.setattr(minimax, "select_topk_indices", select_blocks)
    attention.indexer.register_forward_hook(lambda *call: selector.check_tokens(call[2][1][0].transpose(0, 1)))
    check_layer(minimax, attention, hidden, output, position_embeddings=(cos, sin))


def test_qwen4_layer(ctx, monkeypatch):
    config = qwen4.Qwen4MoeTextConfig(
        **COMMON_CONFIG, indexer_budget=POOLED_BUDGET, rope_parameters=make_rope_parameters(0.25)
    )
    attention, hidden = make_attention(qwen4.Qwen4MoeTextAttention, config), torch.randn(1, LENGTH, HIDDEN_WIDTH)
    cos, sin = qwen4.Qwen4MoeTextRotaryEmbedding(config)(hidden, torch.arange(LENGTH).expand(3, 1, -1))

    indexer = attention.indexer
    index_heads = indexer.index_qk_proj(hidden).view(1, LENGTH, -1, 256)
    index_q = qwen4.apply_rotary_pos_emb(indexer.q_layernorm(index_heads[:, :, :-1]), cos=cos, sin=sin, unsqueeze_dim=2)
    compressor = winnow.Compressor(
        config.indexer_compress_ratio,
        gamma=1 + indexer.k_layernorm.weight.to(ctx.device),
        freqs_cis=torch.stack([cos[0, :, :32], sin[0, :, :32]], dim=-1).flatten(1).to(ctx.device),
        pairing=winnow.RotaryPairing.half_split,
        rotates_first_values=True,
    )
    weights = torch.full(index_q.shape[1:3], 256**-0.5)
    selector = make_pooled_selector(ctx, index_q[0], weights, index_heads[0, :, -1], None, compressor)

    q, gate = attention.q_proj(hidden).view(1, LENGTH, -1, 512).transpose(1, 2).chunk(2, -1)
    keys, values = (p(hidden).view(1, LENGTH, -1, 256).transpose(1, 2) for p in (attention.k_proj, attention.v_proj))
    q, keys = qwen4.apply_rotary_pos_emb(attention.q_norm(q), attention.k_norm(keys), cos, sin)
    output = attend_to_regions(ctx, selector, q, keys, values, attention.scaling)
    patch_pooled_selection(monkeypatch, qwen4, selector)
    output *= gate[0].transpose(0, 1).flatten(1).sigmoid()
    check_layer(qwen4, attention, hidden, output, position_embeddings=(cos, sin))


def test_glm_5_3_flash_layer(ctx, monkeypatch):
    head_count, device = 4, ctx.device
    config = glm5.Glm5NextTextConfig(
        **COMMON_CONFIG,
        mlp_layer_types=["dense"],
        num_attention_heads=head_count,
        num_key_value_heads=head_count,
        q_lora_rank=128,
        index_kpool=POOLED_LAYOUT.region_size,
        index_topk=POOLED_BUDGET,
    )
    attention, hidden = make_attention(glm5.Glm5NextTextAttention, config), torch.randn(LENGTH, HIDDEN_WIDTH)
    indexer, q_residual = attention.indexer, attention.q_a_layernorm(attention.q_a_proj(hidden))
    selector = make_pooled_selector(
        ctx,
        indexer.wq_b(q_residual).view(LENGTH, -1, 128),
        indexer.weights_proj(hidden) * (128 * indexer.n_heads) ** -0.5,
        indexer.k_norm(indexer.wk(hidden)),
        hidden @ indexer.index_kpool_compress_gate.T,
        winnow.Compressor(config.index_kpool, position_bias=indexer.index_kpool_compress_ape.to(device)),
    )

    w_uk, w_uv = attention.kv_b_proj.weight.to(device, torch.bfloat16).view(head_count, 512, 512).split(256, dim=1)
    layer = winnow.MlaLayer(
        torch.empty(LENGTH, 0, device=device),
        attention.kv_a_layernorm.weight.to(device),
        winnow.BlockScaledWeights(w_uk.mT.contiguous()),
        winnow.BlockScaledWeights(w_uv.contiguous()),
        epsilon=config.rms_norm_eps,
    )
    storage = torch.full((PAGE_COUNT, 1, PAGE, 1024), 255, dtype=torch.uint8, device=device)
    cache = winnow.PagedCache(storage, make_page_table(device), format=winnow.CacheFormat.bf16, rotary_width=0)
    q = attention.q_b_proj(q_residual).view(LENGTH, head_count, 256).to(device, torch.bfloat16)
    kv, output = attention.kv_a_proj_with_mqa(hidden).to(device, torch.bfloat16), torch.empty_like(q)
    indices = torch.empty(LENGTH, POOLED_BUDGET + config.index_kpool - 1, dtype=torch.int32, device=device)
    for tokens, batch in list_chunks(device):
        winnow.expand_regions(ctx, selector.select_regions(tokens, batch), batch, POOLED_LAYOUT, indices[tokens])
        keys = winnow.SparseIndices(indices[tokens])
        winnow.mla_decode(ctx, q[tokens], kv[tokens], layer, batch, cache, keys, output[tokens])
    ctx.check()
    patch_pooled_selection(monkeypatch, glm5, selector)
    check_layer(glm5, attention, hidden[None], output.cpu().float().flatten(1))
