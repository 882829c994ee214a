"""examples/smollm against transformers, and the attention kernels on that model's activations."""

import pytest
import torch
import winnow
from evaluate import TEXT_FILE
from generate import generate_tokens
from sparse_model import LATENT_WIDTH, ROW_WIDTH, SparseModel, load_model
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AutoTokenizer, RepetitionPenaltyLogitsProcessor

pytestmark = pytest.mark.smollm

PROMPT = "The lighthouse keeper climbed the stairs and"
CONTEXT_LENGTH = 1024
LAYERS = [0, 15, 29]
SCALE = 64**-0.5


@pytest.fixture(scope="module")
def model_name(pytestconfig):
    return pytestconfig.getoption("--smollm")


@pytest.fixture(scope="module")
def tokenizer(model_name):
    return AutoTokenizer.from_pretrained(model_name)


@pytest.fixture(scope="module")
def model(model_name):
    """Tests move it to their device."""
    return load_model(model_name, "cpu")


@pytest.fixture(scope="module")
def activations(model_name, tokenizer):
    """The float32 model's q, k and v on real text, as `[tokens, heads, 64]`, by layer."""
    recorded = {}

    def record(module, q, k, v, *_, **__):
        recorded[module.layer_idx] = [x[0].transpose(0, 1).contiguous() for x in (q, k, v)]
        return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2), None

    AttentionInterface.register("record", record)
    tokens = torch.tensor([tokenizer.encode(TEXT_FILE.read_text())[:CONTEXT_LENGTH]])
    load_model(model_name, "cpu", "record").model(tokens, use_cache=False)
    return recorded


@pytest.mark.parametrize(("repetition", "count"), [(1.0, 200), (1.3, 50)])
def test_greedy_tokens_match_transformers(ctx, device, model, model_name, tokenizer, repetition, count):
    """transformers scores every prefix of the generated text, so the comparison continues past a near-tie."""
    prompt, capacity, logits = tokenizer.encode(PROMPT), 256, []
    sparse_model = SparseModel(ctx, model.to(device), capacity, capacity, winnow.CacheFormat.bf16)
    with model.lm_head.register_forward_hook(lambda _module, _inputs, output: logits.append(output[0, -1])):
        tokens = list(generate_tokens(sparse_model, prompt, count, repetition, temperature=0.0))
    assert len(tokens) == count

    sequence = torch.tensor([prompt + tokens], device=device)
    reference = load_model(model_name, device, "sdpa")(sequence).logits[0, len(prompt) - 1 : -1]
    errors = (torch.stack(logits) - reference).abs().amax(1)
    penalize = RepetitionPenaltyLogitsProcessor(repetition)
    scores = torch.cat([penalize(sequence[:, : len(prompt) + i], reference[i, None]) for i in range(count)])
    gaps = scores.amax(1) - scores[range(count), tokens]
    divergence = (reference.softmax(1) * (reference.log_softmax(1) - torch.stack(logits).log_softmax(1))).sum(1).mean()
    print(f"near-ties {gaps[gaps > 0].tolist()}, largest logit error {errors.max():.2g}, KL {divergence:.1e} ", end="")
    assert divergence < 5e-4
    assert (gaps <= 2 * errors).all()


def test_sampled_tokens_follow_the_seed(device, model, tokenizer):
    def sample(seed):
        sparse_model = SparseModel(winnow.Context(device, seed=seed), model.to(device), 64, 8)
        return list(generate_tokens(sparse_model, tokenizer.encode(PROMPT), 8, temperature=0.8, top_k=50, top_p=0.9))

    assert sample(1) == sample(1) != sample(2)


def decode_rows(storage):
    """Decodes `fp8_scaled` rows `[..., 656]` of bytes without Winnow."""
    codes, scales, rotary = (part.contiguous() for part in storage.split([512, 16, 128], -1))
    latent = codes.view(torch.float8_e4m3fn).double() * scales.view(torch.float32).repeat_interleave(128, -1)
    return torch.cat([latent, rotary.view(torch.bfloat16).double()], -1)


def compute_largest_distance(actual, expected):
    """The largest 1 - 2 <a, r> / (|a|^2 + |r|^2) of any token, over all its heads."""
    actual, expected = actual.double().flatten(1), expected.flatten(1)
    return ((actual - expected).square().sum(1) / (actual.square() + expected.square()).sum(1)).max().item()


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("key_count", [CONTEXT_LENGTH, 256])
def test_similarity_bound_on_real_activations(ctx, device, path, model, activations, layer, key_count):
    sparse_model = SparseModel(ctx, model.to(device), CONTEXT_LENGTH, key_count)
    sparse_model.offsets[1] = CONTEXT_LENGTH
    queries, keys, rows = sparse_model.pack_inputs(*(x.to(device) for x in activations[layer]))
    cache = winnow.PagedCache(sparse_model.storage, sparse_model.page_table, layer=layer)
    winnow.append(ctx, rows, sparse_model.batch, cache)
    indices = sparse_model.select_keys(layer, SCALE * queries, keys)
    q = pad(queries, (ROW_WIDTH - sparse_model.kv_width, 0)).bfloat16()

    decoded = decode_rows(sparse_model.storage[:, layer].flatten(0, 1))
    is_selected = torch.zeros(CONTEXT_LENGTH, CONTEXT_LENGTH + 1, dtype=torch.bool, device=device)
    is_selected = is_selected.scatter(1, indices.long() + 1, True)[:, None, 1:]
    logits = (SCALE * q.double() @ decoded.T).masked_fill(~is_selected, -torch.inf)
    expected = logits.softmax(2) @ decoded[:, :LATENT_WIDTH]

    distances = {}
    # The whole context is a prefill, and its last token alone a decode step, whose keys a GPU splits.
    for phase, start in (("prefill", 0), ("decode", CONTEXT_LENGTH - 1)):
        sparse_model.offsets[1], sparse_model.lengths[0] = CONTEXT_LENGTH - start, start
        for dtype in (torch.float32, torch.bfloat16):
            output, selection = torch.empty_like(expected[start:], dtype=dtype), winnow.SparseIndices(indices[start:])
            winnow.sparse_mla_attention(
                ctx, q[start:], cache, selection, SCALE, output, batch=sparse_model.batch, path=path
            )
            ctx.check()
            # The model reads only the value columns, whose error the larger key columns could hide.
            distances[f"{phase} {str(dtype)[6:]}"] = max(
                compute_largest_distance(output[..., :width], expected[start:, :, :width])
                for width in (LATENT_WIDTH, sparse_model.kv_width)
            )
    print(", ".join(f"{label} {distance:.1e}" for label, distance in distances.items()), end=" ")
    assert all(distance <= 5e-6 for distance in distances.values())


@pytest.mark.parametrize("layer", LAYERS)
def test_fp8_products_on_real_activations(ctx, device, path, model, activations, layer):
    """Compares the value columns with double precision on the same `fp8` cache, whose scale is 1."""
    sparse_model = SparseModel(ctx, model.to(device), CONTEXT_LENGTH, CONTEXT_LENGTH, winnow.CacheFormat.fp8)
    sparse_model.offsets[1] = CONTEXT_LENGTH
    queries, _, rows = sparse_model.pack_inputs(*(x.to(device) for x in activations[layer]))
    cache = winnow.PagedCache(sparse_model.storage, sparse_model.page_table, format=winnow.CacheFormat.fp8, layer=layer)
    winnow.append(ctx, rows, sparse_model.batch, cache)
    q = pad(queries, (ROW_WIDTH - sparse_model.kv_width, 0)).bfloat16()
    output, keys = q.new_empty(*q.shape[:2], LATENT_WIDTH), winnow.SparseIndices()
    winnow.sparse_mla_attention(
        ctx, q, cache, keys, SCALE, output, batch=sparse_model.batch, path=path, fp8_products=True
    )
    ctx.check()

    decoded = sparse_model.storage[:, layer].flatten(0, 1).view(torch.float8_e4m3fn).double()
    is_future = torch.ones(CONTEXT_LENGTH, CONTEXT_LENGTH, dtype=torch.bool, device=device).triu(1)[:, None]
    logits = (SCALE * q.double() @ decoded.T).masked_fill(is_future, -torch.inf)
    expected = logits.softmax(2) @ decoded[:, : sparse_model.kv_width]
    error = (output[..., : sparse_model.kv_width] - expected).norm() / expected.norm()
    print(f"relative L2 error {error:.4f} ", end="")
    assert error <= 0.06


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_top_k_of_real_scores_equals_a_stable_sort(ctx, device, activations, layer, dtype):
    """Each row concatenates the heads' attention logits, or their probabilities, for one of the last queries."""
    q, k, _ = activations[layer]
    logits = SCALE * torch.einsum("thd,khd->thk", q[-8:], k.repeat_interleave(q.shape[1] // k.shape[1], 1))
    scores = torch.cat([logits, logits.softmax(2)]).flatten(1).to(device, dtype)
    indices = torch.empty(len(scores), 2048, dtype=torch.int32, device=device)
    winnow.top_k_indices(ctx, scores, indices)
    ctx.check()
    expected = scores.sort(descending=True, stable=True).indices[:, :2048].sort().values
    assert torch.equal(indices.long(), expected)


def test_selection_keeps_the_attention_mass(ctx, device, model, activations):
    """Compares an eighth of the keys, as the index scores select them, with the best set that all heads could share."""
    key_count, kept_masses, best_masses = CONTEXT_LENGTH // 8, [], []
    sparse_model = SparseModel(ctx, model.to(device), CONTEXT_LENGTH, key_count)
    sparse_model.offsets[1] = CONTEXT_LENGTH
    start = CONTEXT_LENGTH - 64
    is_future = torch.ones(64, CONTEXT_LENGTH, dtype=torch.bool, device=device).triu(start + 1)[:, None]
    for layer, inputs in activations.items():
        queries, keys, _ = sparse_model.pack_inputs(*(x.to(device) for x in inputs))
        indices = sparse_model.select_keys(layer, SCALE * queries, keys)[start:].long()
        probabilities = (SCALE * queries[start:] @ keys.T).masked_fill(is_future, -torch.inf).softmax(2).mean(1)
        kept_masses.append(probabilities.gather(1, indices).sum(1).mean())
        best_masses.append(probabilities.topk(key_count).values.sum(1).mean())
    ctx.check()
    kept, best = torch.stack(kept_masses), torch.stack(best_masses)
    print(f"kept {kept.mean():.3f}, best {best.mean():.3f}, lowest ratio {(kept / best).min():.3f} ", end="")
    assert (kept >= 0.95 * best).all()
