"""block/MODEL/bB_sS[+correlated]: `region_attention` in bfloat16 at a model's sizes, for S tokens of B sequences."""

import random
from abc import abstractmethod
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
from case_family import Call, Case, Check, Family, Fields, Peer, sample_log_uniform
from graph_timing import plan_input_sets

CONTEXT = 65536
PAGE_SIZE = 128
"""vLLM's MiniMax kernels need one region for each page."""


class BlockCase(Case):
    """A row selects its own region, and others from before its sequence's first row. The sets share those choices."""

    layout: winnow.RegionLayout
    group_count: int
    selection_count: int
    head_count: int
    width: int
    column_count: int

    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx, device, region_size = ctx, ctx.device, self.layout.region_size
        self.batch, self.query_count = batch, query_count = int(fields["batch"]), int(fields["queries"])
        self.owners = torch.arange(batch * query_count, dtype=torch.int32, device=device) // query_count
        self.positions = torch.arange(CONTEXT - query_count, CONTEXT, dtype=torch.int32, device=device).repeat(batch)

        sample = sample_correlated if "correlated" in fields else sample_distinct
        limit = (CONTEXT - query_count) // region_size
        earlier = sample(device, limit, batch * self.selection_count, query_count, self.column_count - 1).sort().values
        is_selected = torch.zeros(len(earlier), limit, dtype=torch.bool, device=device)
        is_selected.scatter_(1, earlier.flatten(1), True)
        earlier = earlier.unflatten(0, (batch, self.selection_count)).transpose(1, 2).flatten(0, 1)
        offset = int(self.layout.boundary == winnow.RegionBoundary.complete_regions)
        own = ((self.positions + offset) // region_size)[:, None, None].expand(-1, self.selection_count, 1)

        query_shape = len(self.owners), self.group_count, self.head_count, self.width
        token_bytes, query_bytes = 4 * self.width * self.group_count, 4 * torch.Size(query_shape).numel()
        call_bytes = query_bytes + int(is_selected.sum()) * region_size * token_bytes // self.selection_count
        self.sets = plan_input_sets(call_bytes, query_bytes + batch * CONTEXT * token_bytes)
        page_shape = CONTEXT // PAGE_SIZE, self.group_count, PAGE_SIZE, 2 * self.width
        pages = torch.randn(page_shape, dtype=torch.bfloat16, device=device)
        self.storage = pages.repeat(self.sets.size, batch, 1, 1, 1)
        self.page_tables = make_page_tables(device, self.sets.size, batch, len(pages))
        self.regions = torch.cat([earlier.int(), own], -1).repeat(self.sets.size, 1, 1, 1)
        self.q = torch.randn(self.sets.size, *query_shape, dtype=torch.bfloat16, device=device)
        self.scale = self.width**-0.5

    def make_winnow_call(self) -> Call:
        outputs, rows = torch.zeros_like(self.q), winnow.QueryRows(self.owners, self.positions)

        def attend(i: int) -> torch.Tensor:
            cache = winnow.KvCache(self.storage[i], self.page_tables[i])
            winnow.region_attention(
                self.ctx, self.q[i], cache, rows, self.regions[i], self.scale, outputs[i], layout=self.layout
            )
            return outputs[i]

        return attend

    @abstractmethod
    def make_vllm_call(self, is_prefill: bool) -> Call: ...

    def list_peers(self) -> Iterator[Peer]:
        yield Peer("vLLM's kernel for the model", "decode", lambda: self.make_vllm_call(False))
        if self.query_count > 1:
            yield Peer("vLLM's kernel for the model", "prefill", lambda: self.make_vllm_call(True))

    def compute_reference(self, set_index: int, row: int) -> torch.Tensor:
        """Returns the output of the last group."""
        offsets = torch.arange(self.layout.region_size, device=self.ctx.device)
        tokens = (len(offsets) * self.regions[set_index, row, -1, :, None] + offsets).flatten()
        tokens = tokens[tokens <= self.positions[row]]
        pages = self.page_tables[set_index, row // self.query_count][tokens // PAGE_SIZE]
        keys, values = self.storage[set_index, pages, -1, tokens % PAGE_SIZE].split(self.width, -1)
        return compute_attention(self.q[set_index, row, -1], keys, values, self.scale)

    def make_check(self, set_index: int) -> Check:
        rows = list_checked_rows(len(self.owners))
        expected = torch.stack([self.compute_reference(set_index, row) for row in rows])
        return lambda output: check_attention(output[rows, -1], expected)


class MiniMaxCase(BlockCase):
    layout = winnow.RegionLayout(128)
    group_count, selection_count, head_count, width, column_count = 4, 4, 16, 128, 16

    def make_vllm_call(self, is_prefill: bool) -> Call:
        from vllm.models.minimax_m3.common.ops import sparse_attn

        outputs, regions = torch.zeros_like(self.q), self.regions.transpose(1, 2).contiguous()
        lengths = self.positions.new_full((self.batch,), CONTEXT)
        offsets = self.query_count * torch.arange(self.batch + 1, dtype=torch.int32, device=self.ctx.device)
        prefix_lengths = lengths - self.query_count

        def attend(i: int) -> torch.Tensor:
            inputs = self.q[i].flatten(1, 2), self.storage[i], regions[i], self.page_tables[i]
            rest = self.group_count, self.scale, outputs[i].flatten(1, 2)
            if is_prefill:
                sparse_attn.minimax_m3_sparse_attn(*inputs, offsets, lengths, prefix_lengths, self.query_count, *rest)
            else:
                sparse_attn.minimax_m3_sparse_attn_decode(*inputs, lengths, *rest, self.query_count)
            return outputs[i]

        return attend


class Qwen4Case(BlockCase):
    layout = winnow.RegionLayout(4, winnow.RegionBoundary.complete_regions)
    group_count, selection_count, head_count, width, column_count = 2, 1, 8, 256, 513

    def make_vllm_call(self, is_prefill: bool) -> Call:
        """The kernel also applies the model's output gate, whose sigmoid is 1 here."""
        from vllm.models.qwen4_exp.nvidia.ops.qsa import qsa_sparse_paged_attention

        outputs, gate = torch.zeros_like(self.q), torch.full_like(self.q[0], 30).flatten(1, 2)
        regions, positions = self.regions[:, :, 0, :-1].contiguous(), self.positions.long()

        def attend(i: int) -> torch.Tensor:
            qsa_sparse_paged_attention(
                self.q[i].flatten(1, 2),
                *self.storage[i].transpose(1, 2).split(self.width, -1),
                regions[i],
                self.page_tables[i],
                self.owners,
                is_prefill,
                outputs[i].flatten(1, 2),
                output_gate=gate,
                positions=positions,
                compress_ratio=self.layout.region_size,
            )
            return outputs[i]

        return attend


def make_case(ctx: winnow.Context, fields: Fields) -> Case:
    return {"minimax": MiniMaxCase, "qwen4": Qwen4Case}[fields["model"]](ctx, fields)


def generate_name(generator: random.Random) -> str:
    model = generator.choice(["minimax", "qwen4"])
    if generator.random() < 0.5:
        return f"block/{model}/b{sample_log_uniform(generator, 1, 48)}_s{generator.choice([1, 1, 2, 4])}"
    return f"block/{model}/b1_s{sample_log_uniform(generator, 32, 2048)}{generator.choice(['', '+correlated'])}"


PATTERN = r"block/(?P<model>minimax|qwen4)/b(?P<batch>\d+)_s(?P<queries>\d+)(?P<correlated>\+correlated)?"
DEFAULT_NAMES = [
    f"block/{model}/{shape}" for model in ("minimax", "qwen4") for shape in ("b32_s1", "b1_s2048+correlated")
]
FAMILIES = [Family(PATTERN, make_case, DEFAULT_NAMES, generate_name)]
