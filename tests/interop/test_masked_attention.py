"""masked_attention against PyTorch's scaled_dot_product_attention, and inside GPT-2."""

import pytest
import torch
import winnow
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.masking_utils import eager_mask, sdpa_mask


def inputs(device, batch, queries, keys, heads=8, key_heads=8, width=64, dtype=torch.bfloat16):
    """In PyTorch's layout, [batch, heads, tokens, width]."""
    shapes = [(heads, queries), (key_heads, keys), (key_heads, keys)]
    return [torch.randn(batch, *shape, width, device=device).to(dtype) for shape in shapes]


def attend(ctx, q, k, v, mask, **options):
    output = q.new_full((*q.shape[:-1], v.shape[-1]), torch.nan)
    winnow.masked_attention(ctx, *(x.transpose(1, 2) for x in (q, k, v)), mask, output.transpose(1, 2), **options)
    ctx.check()
    return output


def assert_matches(output, q, k, v, mask):
    bias = mask if mask.dtype == torch.bool else mask.double()
    expected = scaled_dot_product_attention(q.double(), k.double(), v.double(), bias, enable_gqa=True)
    assert (output - expected).norm() / expected.norm() <= 5e-3


def causal(queries, keys, device, window=None):
    behind = torch.arange(keys - queries, keys, device=device)[:, None] - torch.arange(keys, device=device)
    return (behind >= 0) & (behind < (window or keys))


def random_mask(shape, dtype, device):
    shown = causal(*shape[-2:], device) & (torch.rand(shape, device=device) < 0.8)
    shown[..., 0] = True
    if dtype == torch.bool:
        return shown
    return torch.randn(shape, device=device).to(dtype).masked_fill(~shown, torch.finfo(dtype).min)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.bool])
@pytest.mark.parametrize("axes", [(2,), (1,), (2, 8), (2, 1), (1, 8), (1, 1)])
@pytest.mark.parametrize(("queries", "keys"), [(200, 333), (256, 512), (1, 1001)])
def test_mask_tensors(ctx, device, path, dtype, axes, queries, keys):
    q, k, v = inputs(device, 2, queries, keys, key_heads=2)
    tensor = random_mask((*axes, queries, keys), dtype, device)
    output = attend(ctx, q, k, v, winnow.MaterializedMask(tensor), path=path)
    assert_matches(output, q, k, v, tensor if tensor.ndim == 4 else tensor[:, None])


@pytest.mark.parametrize("axes", [(2,), (2, 8)])
def test_start_pos_places_the_queries(ctx, device, path, axes):
    q, k, v = inputs(device, 2, 150, 401, dtype=torch.float16)
    tensor = torch.randn(*axes, 150, 401, device=device)
    start_pos = torch.tensor([251, 40], dtype=torch.int32, device=device)
    mapped = winnow.make_tile_map(ctx, winnow.MaterializedMask(tensor, start_pos))
    output = attend(ctx, q, k, v, winnow.intersect(mapped, winnow.CausalMask()), path=path)
    future = torch.arange(401, device=device) > (start_pos[:, None] + torch.arange(150, device=device))[..., None]
    assert_matches(output, q, k, v, tensor.view(2, -1, 150, 401).masked_fill(future[:, None], -torch.inf))


def test_a_map_follows_its_tensor_after_an_update(ctx, device, path):
    q, k, v = inputs(device, 1, 130, 200)
    tensor = torch.zeros(1, 1, 130, 200, device=device)
    mapped = winnow.make_tile_map(ctx, winnow.MaterializedMask(tensor))
    ctx.check()
    tensor[..., 64:150] = -torch.inf
    winnow.update_tile_map(ctx, mapped)
    assert_matches(attend(ctx, q, k, v, mapped, path=path), q, k, v, tensor)


def test_an_index_mask_with_narrower_values(ctx, device, path):
    q, k, v = inputs(device, 2, 130, 200, width=192)
    v = v[..., :128]
    mask = winnow.make_index_mask(ctx, torch.zeros(2, 130, 1, dtype=torch.int32, device=device), 200)
    indices = torch.randint(200, (2, 130, 40), device=device)
    winnow.update_index_mask(ctx, mask, indices)
    is_selected = torch.zeros(2, 130, 200, dtype=torch.bool, device=device).scatter(2, indices, True)
    assert_matches(attend(ctx, q, k, v, mask, path=path), q, k, v, is_selected[:, None])


def test_built_in_masks(ctx, device, path):
    q, k, v = inputs(device, 2, 300, 515, width=128)
    lengths = torch.tensor([4, 9], dtype=torch.int32, device=device)
    first_keys = torch.arange(515, device=device) < lengths[:, None, None, None]
    chunk = torch.arange(515, device=device) // 100
    window = causal(300, 515, device, 77)
    for mask, shown in [
        (winnow.NullMask(), torch.ones_like(window)),
        (winnow.mask_named("causal"), causal(300, 515, device)),
        (winnow.ChunkedMask(100), chunk[215:, None] == chunk),
        (winnow.unite(winnow.SlidingWindowMask(77), winnow.PaddingMask(lengths)), window | first_keys),
    ]:
        assert_matches(attend(ctx, q, k, v, mask, path=path), q, k, v, shown)


def test_ragged_input(ctx, device, path):
    sequences = [inputs(device, 1, *sizes, 16, 1, 192) for sizes in [(1, 4104), (130, 131), (1, 7), (40, 999)]]
    q, k, v = (torch.cat([x[0].transpose(0, 1) for x in same]) for same in zip(*sequences, strict=True))
    cu_q, cu_k = (torch.tensor([0] + [s[i].shape[2] for s in sequences], device=device).cumsum(0).int() for i in (0, 1))
    output = q.new_full((*q.shape[:-1], v.shape[-1]), torch.nan)
    winnow.masked_attention(ctx, q, k, v, winnow.CausalMask(), output, cu_q=cu_q, cu_k=cu_k + 5000, path=path)
    ctx.check()
    for own, rows in zip(sequences, output.split(cu_q.diff().tolist()), strict=True):
        assert_matches(rows.transpose(0, 1)[None], *own, causal(own[0].shape[2], own[1].shape[2], device))


def test_a_mask_that_does_not_fit_is_refused(ctx, device):
    q, k, v = inputs(device, 2, 5, 7)
    with pytest.raises(winnow.Error, match=r"shape \[2, 5, 6\], expected \[2, 8, 5, 7\]"):
        attend(ctx, q, k, v, winnow.MaterializedMask(torch.zeros(2, 5, 6, device=device)))


# From Darwin's On the Origin of Species.
SENTENCE = (
    "It is interesting to contemplate an entangled bank, clothed with many plants of many kinds, with birds singing on "
    "the bushes, with various insects flitting about, and with worms crawling through the damp earth. "
)


@pytest.mark.gpt2
@pytest.mark.parametrize("make_mask", [eager_mask, sdpa_mask], ids=["additive", "boolean"])
def test_gpt2_on_a_left_padded_batch(ctx, device, path, make_mask):
    name = "openai-community/gpt2"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left", pad_token="<|endoftext|>")
    batch = tokenizer([SENTENCE * 5, SENTENCE[:60], SENTENCE * 2], padding=True, return_tensors="pt").to(device)
    positions = (batch.attention_mask.cumsum(1) - 1).clamp(min=0)
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="sdpa").to(device)

    def logits():
        with torch.no_grad():
            return model(**batch, position_ids=positions).logits[batch.attention_mask.bool()]

    def error_with(label, attention):
        """Only the attention is in float16, so that its error is all there is."""

        def forward(_module, q, k, v, mask, scaling, **_):
            return attention(q.half(), k.half(), v.half(), mask, scaling).transpose(1, 2).float(), None

        AttentionInterface.register(label, forward)
        AttentionMaskInterface.register(label, make_mask)
        model.config._attn_implementation = label
        error = (logits() - exact).norm() / exact.norm()
        AttentionInterface.register(label, None)  # The registry would keep the context alive.
        return error.item()

    def with_pytorch(q, k, v, mask, scale):
        return scaled_dot_product_attention(q, k, v, mask if mask.dtype == torch.bool else mask == 0, scale=scale)

    def with_winnow(q, k, v, mask, scale):
        return attend(ctx, q, k, v, winnow.MaterializedMask(mask), scale=scale, path=path)

    exact = logits()
    theirs, ours = error_with("float16", with_pytorch), error_with("winnow", with_winnow)
    print(f"logit error {ours:.2e}, PyTorch's {theirs:.2e} ", end="")
    assert 0 < ours <= 2 * theirs
