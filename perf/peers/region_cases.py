"""region/TYPE/[seqB][rowsR][_gG][_hH][_nN][+correlated]: `region_attention` for the last R rows of B sequences.

gather/TYPE/[seqB][rowsR]: `gather_prefill_kv` for the same rows.
"""

import random
from collections.abc import Iterator

import torch
import winnow
from attention_inputs import (
    check_attention,
    compute_attention,
    list_checked_rows,
    make_page_tables,
    sample_correlated,
    sample_distinct,
)
from case_family import Call, Case, Check, Family, Fields, Peer, expect, make_fp8_normal, sample_log_uniform
from graph_timing import plan_input_sets

CONTEXT, PAGE_SIZE, REGION_SIZE, WIDTH = 65536, 64, 8, 192
SOFTMAX_SCALE = WIDTH**-0.5
FP8_DEVIATION = 40
MAX_DRAFT_ROWS = 8
"""vLLM's prefill route is timed only for sequences with more rows than this."""


class RegionCase(Case):
    """A row selects its own region, and others from before its sequence's first row. The sets share those choices."""

    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx, device, is_fp8 = ctx, ctx.device, fields["type"] == "fp8"
        batch, row_count = int(fields.get("batch", 1)), int(fields.get("rows", 32))
        group_count, head_count = int(fields.get("groups", 1)), int(fields.get("heads", 16))
        if row_count % batch:
            raise ValueError(f"row_count {row_count} is not a multiple of batch {batch}")
        self.query_count = query_count = row_count // batch

        self.owners = torch.arange(row_count, dtype=torch.int32, device=device) // query_count
        self.positions = torch.arange(CONTEXT - query_count, CONTEXT, dtype=torch.int32, device=device).repeat(batch)
        sample = sample_correlated if "correlated" in fields else sample_distinct
        limit, earlier_count = (CONTEXT - query_count) // REGION_SIZE, int(fields.get("columns", 513)) - 1
        earlier = sample(device, limit, batch * group_count, query_count, earlier_count).sort().values
        is_selected = torch.zeros(len(earlier), limit, dtype=torch.bool, device=device)
        is_selected.scatter_(1, earlier.flatten(1), True)
        earlier = earlier.unflatten(0, (batch, group_count)).transpose(1, 2).flatten(0, 1)
        own = (self.positions // REGION_SIZE)[:, None, None].expand(-1, group_count, 1)

        token_bytes, query_bytes = 2 * WIDTH * (1 if is_fp8 else 2), 4 * row_count * group_count * head_count * WIDTH
        call_bytes = query_bytes + int(is_selected.sum()) * REGION_SIZE * token_bytes
        self.sets = plan_input_sets(call_bytes, query_bytes + batch * group_count * CONTEXT * token_bytes)
        set_count, page_shape = self.sets.size, (CONTEXT // PAGE_SIZE, group_count, PAGE_SIZE, 2 * WIDTH)
        if is_fp8:
            pages = make_fp8_normal(device, FP8_DEVIATION, *page_shape)
        else:
            pages = torch.randn(page_shape, dtype=torch.bfloat16, device=device)
        self.storage = pages.view(torch.uint8).repeat(set_count, batch, 1, 1, 1).view(pages.dtype)
        self.cache_scale = torch.full((1,), 1 / FP8_DEVIATION, device=device) if is_fp8 else None
        self.page_tables = make_page_tables(device, set_count, batch, len(pages))
        self.regions = torch.cat([earlier.int(), own], -1).repeat(set_count, 1, 1, 1)
        self.q = torch.randn(set_count, row_count, group_count, head_count, WIDTH, dtype=torch.bfloat16, device=device)

    def make_winnow_call(self) -> Call:
        outputs, rows = torch.zeros_like(self.q), winnow.QueryRows(self.owners, self.positions)

        def attend(i: int) -> torch.Tensor:
            cache = winnow.KvCache(self.storage[i], self.page_tables[i], self.cache_scale, self.cache_scale)
            winnow.region_attention(self.ctx, self.q[i], cache, rows, self.regions[i], SOFTMAX_SCALE, outputs[i])
            return outputs[i]

        return attend

    def make_vllm_in_place(self) -> Call:
        """The decoding route. Its rows are pairs of a token and a group."""
        from vllm.models.step5.common.ops.sparse_decode_attention import sparse_decode_attention, sparse_decode_splits

        outputs, positions = torch.zeros_like(self.q), self.positions.repeat_interleave(self.q.shape[2])
        is_active = torch.ones_like(positions, dtype=torch.bool)

        def attend(i: int) -> torch.Tensor:
            sparse_decode_attention(
                self.q[i].flatten(0, 1),
                self.storage[i],
                self.regions[i].flatten(0, 1),
                self.page_tables[i],
                positions,
                is_active,
                outputs[i].flatten(0, 1),
                scale=SOFTMAX_SCALE,
                query_len=self.query_count,
                splits=sparse_decode_splits(len(positions)),
                clear_inactive=False,
                k_scale=self.cache_scale,
                v_scale=self.cache_scale,
            )
            return outputs[i]

        return attend

    def make_vllm_paged_prefill(self) -> Call:
        """The prefill route: for each group, FlashInfer's attention over pages of one region.

        An FP8 cache, or one with several groups, is first copied to bfloat16. The translation of regions to pages, and
        the copies of the queries and outputs to and from group-major order, are not timed.
        """
        from vllm.models.step5.nvidia.ops import sparse_prefill_pages as route

        _, row_count, group_count, head_count, _ = self.q.shape
        device, is_staged = self.ctx.device, self.cache_scale is not None or group_count > 1
        q = self.q.transpose(1, 2).contiguous()
        outputs = torch.zeros_like(q)
        workspace = torch.zeros(128 << 20, dtype=torch.uint8, device=device)
        staging = [route.plan_staged_prefill_pages(t, [CONTEXT] * len(t), PAGE_SIZE) for t in self.page_tables]
        regions_per_page, positions = PAGE_SIZE // REGION_SIZE, self.positions.tolist()

        def make_plan(i: int, group: int) -> route.CompactPagedPrefill:
            regions, table = self.regions[i, :, group], staging[i].table if is_staged else self.page_tables[i]
            pages = table[self.owners[:, None], regions // regions_per_page]
            plan = route.CompactPagedPrefill(workspace)
            query_shape = row_count, head_count, WIDTH
            plan.plan(query_shape, q.dtype, device, positions, regions.shape[1], SOFTMAX_SCALE, PAGE_SIZE)
            plan.pages.copy_((pages * regions_per_page + regions % regions_per_page).flatten())
            return plan

        plans = [[make_plan(i, group) for group in range(group_count)] for i in range(self.sets.size)]

        def attend(i: int) -> torch.Tensor:
            for group, plan in enumerate(plans[i]):
                cache = self.storage[i, :, group : group + 1]
                if is_staged:
                    cache = route.stage_prefill_pages(cache, staging[i], q.dtype, self.cache_scale, self.cache_scale)
                plan.finish(q[i, group], cache, outputs[i, group])
            return outputs[i].transpose(0, 1)

        return attend

    def list_peers(self) -> Iterator[Peer]:
        yield Peer("vLLM Step5", "in place", self.make_vllm_in_place)
        if self.query_count > MAX_DRAFT_ROWS:
            yield Peer("vLLM Step5", "paged prefill", self.make_vllm_paged_prefill)

    def gather_reference(self, set_index: int, row: int) -> tuple[torch.Tensor, ...]:
        """Returns the float keys and values of the last group."""
        offsets = torch.arange(REGION_SIZE, device=self.ctx.device)
        tokens = (REGION_SIZE * self.regions[set_index, row, -1, :, None] + offsets).flatten()
        tokens = tokens[tokens <= self.positions[row]]
        pages = self.page_tables[set_index, row // self.query_count][tokens // PAGE_SIZE]
        storage = self.storage[set_index, :, -1]
        entries = storage.view(torch.uint8)[pages, tokens % PAGE_SIZE].view(storage.dtype).float()
        return (entries if self.cache_scale is None else self.cache_scale * entries).split(WIDTH, -1)

    def compute_reference(self, set_index: int, row: int) -> torch.Tensor:
        keys, values = self.gather_reference(set_index, row)
        return compute_attention(self.q[set_index, row, -1], keys, values, SOFTMAX_SCALE)

    def make_check(self, set_index: int) -> Check:
        rows = list_checked_rows(len(self.owners))
        expected = torch.stack([self.compute_reference(set_index, row) for row in rows])
        return lambda output: check_attention(output[rows, -1], expected)


class GatherCase(RegionCase):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        super().__init__(ctx, fields)
        self.offsets = winnow.make_indptr(self.positions.tolist(), self.regions.shape[-1])
        self.cu_kv = torch.tensor(self.offsets, dtype=torch.int32, device=ctx.device)

    def make_winnow_call(self) -> Call:
        outputs = self.q.new_zeros(self.sets.size, 2, self.offsets[-1], 1, WIDTH)
        rows = winnow.QueryRows(self.owners, self.positions)

        def gather(i: int) -> torch.Tensor:
            cache = winnow.KvCache(self.storage[i], self.page_tables[i], self.cache_scale, self.cache_scale)
            winnow.gather_prefill_kv(self.ctx, cache, rows, self.regions[i, :, 0], self.cu_kv, *outputs[i])
            return outputs[i]

        return gather

    def make_vllm_gather(self) -> Call:
        """It allocates its outputs. Each set's are kept, so that they are cold as Winnow's are."""
        from vllm.models.step5.nvidia.ops.sparse_prefill import gather_prefill_kv

        sizes, outputs = (self.offsets[-1], REGION_SIZE * self.regions.shape[-1]), {}
        options = {"output_dtype": self.q.dtype, "k_scale": self.cache_scale, "v_scale": self.cache_scale}

        def gather(i: int) -> tuple[torch.Tensor, torch.Tensor]:
            rows = self.regions[i, :, 0], self.page_tables[i], self.owners, self.positions, self.cu_kv
            outputs[i] = gather_prefill_kv(self.storage[i], *rows, *sizes, **options)
            return outputs[i]

        return gather

    def list_peers(self) -> Iterator[Peer]:
        yield Peer("vLLM gather_prefill_kv", "", self.make_vllm_gather)

    def make_check(self, set_index: int) -> Check:
        def check_rows(output: torch.Tensor | tuple[torch.Tensor, torch.Tensor]) -> None:
            for row in list_checked_rows(len(self.owners)):
                for actual, expected in zip(output, self.gather_reference(set_index, row), strict=True):
                    gathered = actual[self.offsets[row] : self.offsets[row + 1], 0]
                    expect(gathered == expected.bfloat16(), f"the gathered tokens of row {row} differ")

        return check_rows


def generate_gather_name(generator: random.Random) -> str:
    return f"gather/{generator.choice(['fp8', 'bf16'])}/seq{generator.choice([1, 2, 4, 8, 16, 32])}"


def generate_name(generator: random.Random) -> str:
    cache_type, group_count = generator.choice(["fp8", "bf16"]), generator.choice([1, 2, 4])
    if generator.random() < 0.5:
        batch = sample_log_uniform(generator, 1, 64 // group_count)
        return f"region/{cache_type}/seq{batch}rows{batch * generator.choice([1, 1, 2, 4])}_g{group_count}"
    suffix = generator.choice(["", "+correlated"])
    return f"region/{cache_type}/rows{sample_log_uniform(generator, 32, 2048)}_g{group_count}{suffix}"


PATTERN = (
    r"region/(?P<type>fp8|bf16)/(?=seq|rows)(?:seq(?P<batch>\d+))?(?:rows(?P<rows>\d+))?"
    r"(?:_g(?P<groups>\d+))?(?:_h(?P<heads>\d+))?(?:_n(?P<columns>\d+))?(?P<correlated>\+correlated)?"
)
DEFAULT_NAMES = ["region/fp8/seq1", "region/bf16/seq32", "region/fp8/rows2048_g4", "region/fp8/rows2048_g4+correlated"]
GATHER_PATTERN = r"gather/(?P<type>fp8|bf16)/(?=seq|rows)(?:seq(?P<batch>\d+))?(?:rows(?P<rows>\d+))?"
FAMILIES = [
    Family(PATTERN, RegionCase, DEFAULT_NAMES, generate_name),
    Family(GATHER_PATTERN, GatherCase, ["gather/fp8/seq1", "gather/bf16/seq32"], generate_gather_name),
]
