"""Region-sparse prefill against PyTorch's indexing and attention."""

import pytest
import torch
import winnow
from torch.nn.functional import scaled_dot_product_attention

BF16, F16, FP8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn
SEQUENCES, GROUPS, CONTEXT, COLUMNS = 3, 2, 512, 9
# Around the edges of regions, of pages and of a full row of regions. They fill more than two chunks.
POSITIONS = [*range(19), *range(54, 83), *range(119, 138), 255, 256, 511]


class Batch:
    def __init__(self, storage, positions=POSITIONS, columns=COLUMNS):
        device = storage.device
        self.storage = storage
        self.table = torch.randperm(len(storage), dtype=torch.int32).view(SEQUENCES, -1).to(device)
        self.positions = torch.tensor(positions, dtype=torch.int32, device=device)
        self.owners = torch.randint(SEQUENCES, (len(positions),), dtype=torch.int32, device=device)
        self.rows = winnow.QueryRows(self.owners, self.positions)
        regions = torch.full((len(positions), GROUPS, columns), -1)
        for row, position in enumerate(positions):
            for group in range(GROUPS):
                live = [*torch.randperm(position // 8)[: columns - 1].tolist(), position // 8]
                regions[row, group, columns - len(live) :] = torch.tensor(live)
        self.regions = regions.to(device)

    def indexed(self, group, rows=slice(None)):
        """The chosen rows' bytes, by a boolean mask over every region's 8 tokens, and how many each query has."""
        tokens = (8 * self.regions[rows, group, :, None] + torch.arange(8, device=self.storage.device)).flatten(1)
        live = (tokens >= 0) & (tokens <= self.positions[rows, None])
        page_size = self.storage.shape[2]
        pages = self.table[self.owners[rows, None].long(), tokens.clamp(min=0) // page_size].long()
        chosen = self.storage.view(torch.uint8)[pages, group, tokens % page_size][live]
        return chosen.view(self.storage.dtype), live.sum(1)


def random_bits(dtype, page_size, width, strided, device):
    """Every bit pattern, NaNs included. A strided cache has its slots outside its groups, and gaps between rows."""
    pages = SEQUENCES * CONTEXT // page_size
    shape = (pages, page_size, GROUPS, 2 * width + 24) if strided else (pages, GROUPS, page_size, 2 * width)
    storage = torch.randint(256, (*shape[:3], shape[3] * dtype.itemsize), dtype=torch.uint8, device=device).view(dtype)
    return storage.transpose(1, 2)[..., 8 : 8 + 2 * width] if strided else storage


def assert_same_bits(actual, expected, nan_payloads):
    same = actual.view(torch.int16) == expected.view(torch.int16)
    assert (same if nan_payloads else same | (actual.isnan() & expected.isnan())).all()


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("page_size", [8, 16, 32, 64, 128])
@pytest.mark.parametrize(
    ("stored", "output"), [(BF16, BF16), (F16, F16), (FP8, BF16), (FP8, F16), (torch.uint8, BF16), (torch.uint8, F16)]
)
def test_gather_equals_boolean_mask_indexing(ctx, device, stored, output, page_size, strided):
    batch = Batch(random_bits(stored, page_size, 192, strided, device))
    is_fp8 = stored.itemsize == 1
    scales = (0.37, torch.tensor(1.9, device=device)) if is_fp8 else ()
    cache = winnow.KvCache(batch.storage, batch.table, *scales)
    regions = batch.regions[:, 1] if strided else batch.regions[:, 1].int()

    chunks = winnow.make_prefill_chunks(ctx, POSITIONS, COLUMNS - 1)
    assert [chunk.first_row for chunk in chunks] == [0, 32, 64]
    for chunk in chunks:
        keys, values = torch.empty(2, chunk.total_tokens, 1, 192, dtype=output, device=device)
        winnow.gather_prefill_kv(ctx, cache, batch.rows, regions, chunk, keys, values[:, 0], group=1)
        ctx.check()
        chosen, lengths = batch.indexed(1, slice(chunk.first_row, chunk.first_row + chunk.rows))
        expected = chosen.split(192, dim=1)
        if is_fp8:
            expected = [(half.view(FP8).float() * s).to(output) for half, s in zip(expected, scales, strict=True)]
        assert_same_bits(keys[:, 0], expected[0], nan_payloads=not is_fp8)
        assert_same_bits(values[:, 0], expected[1], nan_payloads=not is_fp8)
        assert torch.from_dlpack(chunk.cu_k).tolist() == [0, *lengths.cumsum(0).tolist()]
        assert torch.from_dlpack(chunk.cu_k_device).diff().equal(lengths.int())


@pytest.mark.parametrize("width", [64, 192])
@pytest.mark.parametrize(("stored", "real"), [(BF16, BF16), (F16, F16), (FP8, BF16), (FP8, F16)])
def test_region_attention_matches_attention_over_the_gathered_rows(ctx, device, stored, real, width):
    k_scale, v_scale = (0.003, 0.002) if stored == FP8 else (1.0, 1.0)
    keys, values = 0.1 * torch.randn(2, SEQUENCES * 4608, GROUPS, width, device=device)
    batch = Batch(
        torch.empty(SEQUENCES * 72, GROUPS, 64, 2 * width, device=device).to(stored), [0, 9, 700, 4103, 4607], 513
    )
    cache = winnow.KvCache(batch.storage, batch.table, *((k_scale, v_scale) if stored == FP8 else ()))
    offsets = 4608 * torch.arange(SEQUENCES + 1, dtype=torch.int32, device=device)
    winnow.append_kv(ctx, keys, values, winnow.RaggedBatch(offsets, torch.zeros_like(offsets[1:])), cache)
    q = torch.randn(5, GROUPS, 16, width, device=device).clamp(-1, 1).to(real)
    output, lse = torch.empty_like(q), torch.empty(q.shape[:3], device=device)
    winnow.region_attention(ctx, q, cache, batch.rows, batch.regions, width**-0.5, output, lse=lse)
    ctx.check()

    first_page = torch.cat([keys[:64].cpu() / k_scale, values[:64].cpu() / v_scale], -1).to(stored).transpose(0, 1)
    assert batch.storage[batch.table[0, 0]].cpu().float().equal(first_page.float())
    for group in range(GROUPS):
        chosen, lengths = batch.indexed(group)
        for row, own in enumerate(chosen.double().split(lengths.tolist())):
            query, key, value = q[row, group].double(), k_scale * own[:, :width], v_scale * own[:, width:]
            expected = scaled_dot_product_attention(query[None], key[None], value[None])[0]
            actual = output[row, group].double()
            assert ((actual - expected).abs() <= (2.01 / 128 * expected.abs()).clamp(min=1e-3)).all()
            assert (actual - expected).square().sum() <= 5e-6 * (actual.square() + expected.square()).sum()
            expected_lse = (width**-0.5 * query @ key.T).logsumexp(-1)
            assert ((lse[row, group] - expected_lse).abs() <= (8.01 / 65536 * expected_lse.abs()).clamp(min=1e-6)).all()


def test_a_prefix_from_make_indptr_serves_too(ctx, device):
    assert winnow.make_indptr([0, 7, 8, 100], 3) == [0, 1, 9, 18, 39]
    batch = Batch(random_bits(BF16, 16, 8, False, device))
    cu_kv = torch.tensor(winnow.make_indptr(batch.positions.cpu(), COLUMNS), dtype=torch.int32, device=device)
    both = torch.empty(cu_kv[-1], 16, dtype=BF16, device=device)
    cache = winnow.KvCache(batch.storage, batch.table)
    winnow.gather_prefill_kv(ctx, cache, batch.rows, batch.regions[:, 0], cu_kv, both[:, :8], both[:, 8:])
    ctx.check()
    assert_same_bits(both, batch.indexed(0)[0], nan_payloads=True)


def test_wrong_types_missing_scales_and_negative_positions_raise(ctx, device):
    batch = Batch(random_bits(BF16, 16, 8, False, device), [0])
    (chunk,) = winnow.make_prefill_chunks(ctx, [0], COLUMNS - 1)

    def gather(storage, output):
        keys, values = torch.empty(2, 1, 8, dtype=output, device=device)
        cache = winnow.KvCache(storage, batch.table)
        winnow.gather_prefill_kv(ctx, cache, batch.rows, batch.regions[:, 0], chunk, keys, values)

    with pytest.raises(TypeError, match="storage holds float32"):
        gather(batch.storage.float(), BF16)
    with pytest.raises(winnow.Error, match="keys holds float16, expected the cache's bfloat16"):
        gather(batch.storage, F16)
    with pytest.raises(winnow.Error, match="k_scale is missing"):
        gather(batch.storage.to(FP8), BF16)
    with pytest.raises(winnow.Error, match=r"positions\[1\] is -1"):
        winnow.make_indptr([0, -1], 3)
