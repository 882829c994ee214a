"""The ops of compressed attention against whole DeepseekV4Attention layers of transformers, in float32."""

import itertools

import pytest
import torch
import winnow

modeling = pytest.importorskip("transformers.models.deepseek_v4.modeling_deepseek_v4")

LENGTH, KEYS, PAGE = 600, 64, 16
CHUNK_ENDS = [3, 130, 131, 509, 590, *range(591, LENGTH + 1)]
YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 65536, "beta_fast": 32, "beta_slow": 1}


def make_model(layer_type):
    """One layer whose heads have their real sizes. The residual stream, which Winnow never sees, is narrow."""
    config = modeling.DeepseekV4Config(
        vocab_size=8,
        hidden_size=256,
        moe_intermediate_size=8,
        n_routed_experts=8,
        q_lora_rank=128,
        o_lora_rank=16,
        num_attention_heads=16,
        index_topk=KEYS,
        num_hidden_layers=1,
        layer_types=[layer_type],
        mlp_layer_types=["moe"],
        rope_parameters=dict(YARN),
        attn_implementation="eager",
    )
    model = modeling.DeepseekV4Model(config).eval().requires_grad_(False)
    for name, weight in model.layers[0].self_attn.named_parameters():
        if "proj" in name:
            weight.normal_(std=weight.shape[1] ** -0.5)
        else:
            weight.normal_(1 if "norm" in name else 0, 0.3)
    return model


def make_cache(device, cache_format, row_count):
    pages = row_count // PAGE + 1

    def allocate(byte_count):
        return torch.full((pages, 1, PAGE, byte_count), 255, dtype=torch.uint8, device=device) if byte_count else None

    return winnow.PagedCache(
        allocate(winnow.row_bytes(cache_format, 448, 64)),
        torch.randperm(pages, device=device)[None],
        format=cache_format,
        latent_width=448,
        scales=allocate(winnow.get_row_scale_bytes(cache_format, 448, 64)),
    )


class TokenCompressor:
    """The settings, inputs and state of one of the model's compressors."""

    def __init__(self, module, hidden, freqs_cis, device):
        self.ratio = module.compress_rate
        self.values, self.gates = module.kv_proj(hidden).to(device), module.gate_proj(hidden).to(device)
        overlap = self.values.shape[1] > module.head_dim
        self.settings = winnow.Compressor(
            self.ratio,
            overlap=overlap,
            position_bias=module.position_bias.to(device),
            gamma=module.kv_norm.weight.to(device),
            freqs_cis=freqs_cis,
        )
        self.state = torch.empty(1, (1 + overlap) * self.ratio, 2 * self.values.shape[1], device=device)

    def compress(self, ctx, tokens, batch, cache, **options):
        values, gates = self.values[tokens], self.gates[tokens]
        winnow.compress_tokens(ctx, values, gates, self.settings, batch, self.state, cache, **options)


class RowSelector:
    """The model's indexer on Winnow's ops."""

    def __init__(self, indexer, hidden, q_residual, cos, sin, freqs_cis, device):
        self.compressor = TokenCompressor(indexer, hidden, freqs_cis, device)
        q = indexer.q_b_proj(q_residual).view(1, LENGTH, indexer.num_heads, -1)
        self.q = modeling.apply_rotary_pos_emb(q, cos, sin, unsqueeze_dim=2)[0].to(device)
        self.weights = (indexer.scorer.weights_proj(hidden) * (128 * indexer.num_heads) ** -0.5).to(device)
        pages = LENGTH // 4 // PAGE + 1
        codes = torch.empty(pages, PAGE, 128, dtype=torch.uint8, device=device)
        table = torch.arange(pages, device=device)[None]
        self.cache = winnow.IndexCache(codes, torch.empty(pages, PAGE, device=device), table)
        self.indices = torch.empty(LENGTH, KEYS, dtype=torch.int64, device=device)
        self.scores = torch.empty(LENGTH, LENGTH // 4, device=device)

    def select_rows(self, ctx, tokens, batch):
        self.compressor.compress(ctx, tokens, batch, self.cache, apply_hadamard=True)
        codes, weights = torch.empty_like(self.q[tokens], dtype=torch.uint8), self.weights[tokens]
        winnow.quantize_index_queries(ctx, self.q[tokens], codes, weights, weights=weights, apply_hadamard=True)
        queries = winnow.IndexQueries(codes, weights)
        winnow.select_compressed_rows(ctx, queries, self.cache, batch, self.indices[tokens], compression_ratio=4)
        winnow.index_scores(ctx, queries, self.cache, batch, self.scores[tokens], compression_ratio=4)
        return self.indices[tokens]


def run_layer(ctx, model, hidden, cache_format):
    """Returns the layer's output, from uneven chunks and then single tokens, and its selector."""
    attention, device = model.layers[0].self_attn, ctx.device
    cos, sin = model.rotary_emb(hidden, torch.arange(LENGTH)[None], attention.rope_layer_type)
    freqs_cis = torch.stack([cos[0, :, ::2], sin[0, :, ::2]], dim=-1).flatten(1).to(device)
    layer = winnow.CompressedLayer(freqs_cis, attention.kv_norm.weight.to(device), window=attention.sliding_window)
    q_residual = attention.q_a_norm(attention.q_a_proj(hidden))
    q = attention.q_b_proj(q_residual).view(LENGTH, -1, 512).bfloat16().to(device)
    kv, sinks, output = attention.kv_proj(hidden).to(device), attention.sinks.to(device), torch.empty_like(q)
    window_cache, row_cache = make_cache(device, cache_format, LENGTH), make_cache(device, cache_format, LENGTH // 4)
    compressor = attention.compressor and TokenCompressor(attention.compressor, hidden, freqs_cis, device)
    indexer = attention.compressor and attention.compressor.indexer
    selector = indexer and RowSelector(indexer, hidden, q_residual, cos, sin, freqs_cis, device)
    for start, end in itertools.pairwise([0, *CHUNK_ENDS]):
        tokens, rows = slice(start, end), None
        batch = winnow.RaggedBatch(torch.tensor([0, end - start], device=device), torch.tensor([start], device=device))
        winnow.append_window_rows(ctx, kv[tokens], layer, batch, window_cache)
        if compressor:
            compressor.compress(ctx, tokens, batch, row_cache)
            indices = selector and selector.select_rows(ctx, tokens, batch)
            rows = winnow.CompressedRows(row_cache, compressor.ratio, indices)
        winnow.compute_compressed_attention(
            ctx, q[tokens], layer, batch, window_cache, rows, output[tokens], attn_sink=sinks
        )
    ctx.check()
    return attention.o_b_proj(attention.o_a_proj(output.cpu().float().view(LENGTH, 8, -1)).flatten(1)), selector


def check_selection(selector, model_scores, model_indices):
    """Each row that only one side selects must be a near-tie with the model's k-th score."""
    scores, indices = selector.scores.cpu(), selector.indices.cpu()
    assert ((indices >= 0).sum(1) == (model_indices >= 0).sum(1)).all()
    errors = (scores - model_scores).nan_to_num()
    assert errors.norm() < 0.05 * model_scores[~scores.isnan()].norm()
    for token in range(4 * KEYS, LENGTH):
        differing = list(set(indices[token].tolist()) ^ set(model_indices[token].tolist()))
        threshold = model_scores[token, model_indices[token]].min()
        assert ((model_scores[token, differing] - threshold).abs() <= 2 * errors[token].abs().max()).all()


@pytest.mark.parametrize(
    "layer_type", ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"]
)
@pytest.mark.parametrize(("format_name", "tolerance"), [("bf16", 2e-2), ("fp8_ue8m0", 6e-2)])
def test_layer_matches_transformers(ctx, layer_type, format_name, tolerance):
    model = make_model(layer_type)
    attention, hidden, seen = model.layers[0].self_attn, torch.randn(LENGTH, 256), {}
    output, selector = run_layer(ctx, model, hidden, winnow.CacheFormat[format_name])

    def replace_indices(_module, _inputs, indices):
        check_selection(selector, seen["scores"], indices[0])
        return selector.indices.cpu()[None]  # A different row at a near-tie would dominate the error.

    model.layers[0].input_layernorm.register_forward_hook(lambda *_: hidden[None])
    attention.register_forward_hook(lambda _, inputs, result: seen.update(output=result[0][0]))
    if selector:
        indexer = attention.compressor.indexer
        indexer.scorer.register_forward_hook(lambda _, inputs, scores: seen.update(scores=scores[0]))
        indexer.register_forward_hook(replace_indices)
    model(input_ids=torch.zeros(1, LENGTH, dtype=torch.int64), use_cache=False)
    error = (output - seen["output"]).norm(dim=1) / seen["output"].norm(dim=1)
    print(f"{layer_type}, {format_name}: the worst token's relative L2 error is {error.max():.4f}")
    assert error.max() < tolerance
