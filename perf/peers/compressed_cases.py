"""compressed/bB_sS_hH_kK and compressed/prefill_tT_hH_kK, which take +correlated.

A peer is vLLM's query norm and rotation, FlashMLA on both caches, and vLLM's inverse rotation. Its physical indices,
its schedule and, for the prefill kernel, its bfloat16 rows are prepared without being timed.
"""

import random
from collections.abc import Callable, Iterator
from functools import partial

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
from case_family import Call, Case, Check, Family, Fields, Peer, round_up, sample_log_uniform
from compressed_inputs import (
    EPSILON,
    PAGE_BYTES,
    PAGE_SIZE,
    RATIO,
    ROW_BYTES,
    WIDTH,
    BlockPages,
    Rotation,
    find_slots,
    normalize,
)
from graph_timing import plan_input_sets
from mla_peers import FLASH_MLA_FORKS, FLASH_MLA_TILE_HEADS, VLLM_UNPADDED_HEAD_COUNTS, FlashMla

CONTEXT = 131072
WINDOW = 128
SOFTMAX_SCALE = WIDTH**-0.5

Attend = Callable[[int, torch.Tensor], torch.Tensor]
"""Takes a set's index and rotated queries `[T, H, D]`."""


class CompressedCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx, device = ctx, ctx.device
        batch, k = int(fields.get("batch", 1)), int(fields["k"])
        query_count = int(fields.get("queries") or fields["prefill_tokens"])
        self.batch_size, self.is_prefill, self.head_count = batch, "prefill_tokens" in fields, int(fields["heads"])
        cached, row_pages = CONTEXT - query_count, CONTEXT // RATIO // PAGE_SIZE
        ring_pages = (WINDOW + query_count) // PAGE_SIZE + 2
        token_bytes = (WINDOW + k) * ROW_BYTES + 4 * self.head_count * WIDTH
        self.sets = plan_input_sets(batch * query_count * token_bytes, batch * row_pages * PAGE_BYTES)
        set_count = self.sets.size

        self.rows = BlockPages(device, set_count, batch * row_pages)
        self.window = BlockPages(device, set_count, batch * ring_pages)
        self.rows.fill_random()
        self.window.fill_random()
        self.row_tables = make_page_tables(device, set_count, batch, row_pages)
        ring_columns = torch.arange(CONTEXT // PAGE_SIZE, device=device) % ring_pages
        self.window_tables = make_page_tables(device, set_count, batch, ring_pages)[..., ring_columns]
        if "correlated" in fields:
            indices = sample_correlated(device, cached // RATIO, set_count * batch, query_count, k)
        else:
            indices = torch.stack(
                [sample_distinct(device, cached // RATIO, batch, query_count, k) for _ in range(set_count)]
            )
        self.indices = indices.int().view(set_count, batch * query_count, k)
        self.q = torch.randn(
            set_count, batch * query_count, self.head_count, WIDTH, dtype=torch.bfloat16, device=device
        )
        self.rotation = Rotation(device, CONTEXT)
        offsets = query_count * torch.arange(batch + 1, dtype=torch.int32, device=device)
        self.batch = winnow.RaggedBatch(offsets, torch.full((batch,), cached, dtype=torch.int32, device=device))

        self.positions = torch.arange(cached, CONTEXT, device=device).repeat(batch)
        window_positions = self.positions[:, None] + torch.arange(1 - WINDOW, 1, device=device)
        window_positions = window_positions.view(1, batch, -1).expand(set_count, -1, -1)
        self.window_slots = find_slots(self.window_tables, window_positions).int().view(set_count, -1, WINDOW)
        self.row_slots = find_slots(self.row_tables, self.indices.view(set_count, batch, -1)).view_as(self.indices)

    def make_winnow_call(self) -> Call:
        layer = winnow.CompressedLayer(self.rotation.freqs_cis, self.q.new_ones(WIDTH), epsilon=EPSILON, window=WINDOW)
        outputs = torch.zeros_like(self.q)

        def attend(i: int) -> torch.Tensor:
            window = self.window.make_cache(i, self.window_tables[i])
            rows = winnow.CompressedRows(self.rows.make_cache(i, self.row_tables[i]), RATIO, self.indices[i])
            winnow.compute_compressed_attention(self.ctx, self.q[i], layer, self.batch, window, rows, outputs[i])
            return outputs[i]

        return attend

    def list_peers(self) -> Iterator[Peer]:
        padded_heads = round_up(self.head_count, FLASH_MLA_TILE_HEADS)
        for fork, load_fork in FLASH_MLA_FORKS.items():
            name = f"{fork} + vLLM's norm and rotations"
            kernels = [("decode", self.make_decode, padded_heads)]
            if self.is_prefill:
                kernels.insert(0, ("prefill", self.make_prefill, padded_heads))
                if fork.startswith("vLLM") and self.head_count in VLLM_UNPADDED_HEAD_COUNTS:
                    kernels.insert(0, ("unpadded prefill", self.make_prefill, self.head_count))
            for variant, make_kernel, head_count in kernels:
                yield Peer(name, variant, partial(self.make_pipeline, partial(make_kernel, load_fork), head_count))

    def make_decode(self, load_fork: Callable[[], FlashMla]) -> Attend:
        schedule, decode, _ = load_fork()

        def attend(i: int, q: torch.Tensor) -> torch.Tensor:
            shape = (self.batch_size, -1)
            output, _ = decode(
                q.unflatten(0, shape),
                self.window.peer_view[i].unsqueeze(2),
                block_table=None,
                cache_seqlens=None,
                head_dim_v=WIDTH,
                tile_scheduler_metadata=schedule,
                softmax_scale=SOFTMAX_SCALE,
                is_fp8_kvcache=True,
                indices=self.window_slots[i].unflatten(0, shape),
                extra_k_cache=self.rows.peer_view[i].unsqueeze(2),
                extra_indices_in_kvcache=self.row_slots[i].unflatten(0, shape),
            )
            return output.flatten(0, 1)

        return attend

    def make_prefill(self, load_fork: Callable[[], FlashMla]) -> Attend:
        _, _, prefill = load_fork()
        window_count, row_count = (pages.data.shape[1] * PAGE_SIZE for pages in (self.window, self.rows))
        slots = torch.arange(max(window_count, row_count), device=self.ctx.device)
        rows = [
            torch.cat([self.window.read_rows(i, slots[:window_count]), self.rows.read_rows(i, slots[:row_count])])
            .bfloat16()
            .unsqueeze(1)
            for i in range(self.sets.size)
        ]
        indices = torch.cat([self.window_slots, window_count + self.row_slots], -1).unsqueeze(2)
        return lambda i, q: prefill(q, rows[i], indices[i], SOFTMAX_SCALE)[0]

    def make_pipeline(self, make_kernel: Callable[[], Attend], padded_heads: int) -> Call:
        import vllm._C_stable_libtorch  # noqa: F401 (registers torch.ops._C)
        from vllm.models.deepseek_v4.common.ops.fused_inv_rope_fp8_quant import fused_inv_rope_fp8_quant

        attend, table = make_kernel(), self.rotation.cos_sin_cache
        # The query's kernel also appends to the window, unless the slots are -1.
        kv, no_slots = self.q.new_zeros(len(self.positions), WIDTH), torch.full_like(self.positions, -1)
        pages = self.window.peer_view[0].flatten(1)

        def call(i: int) -> torch.Tensor:
            q = torch.ops._C.fused_deepseek_v4_qnorm_rope_kv_rope_quant_insert(
                self.q[i], kv, pages, no_slots, self.positions, table, padded_heads, EPSILON, PAGE_SIZE
            )
            rotated = attend(i, q)[:, : self.head_count]
            output, _ = fused_inv_rope_fp8_quant(rotated, self.positions, table, 1, self.head_count, quantize=False)
            return output.reshape(rotated.shape)

        return call

    def compute_reference(self, i: int, token: int) -> torch.Tensor:
        position = int(self.positions[token])
        window = self.window.read_rows(i, self.window_slots[i, token])
        rows = torch.cat([window, self.rows.read_rows(i, self.row_slots[i, token])])
        q = self.rotation.rotate(normalize(self.q[i, token]), position)
        return self.rotation.rotate(compute_attention(q, rows, rows, SOFTMAX_SCALE), position, is_inverse=True)

    def make_check(self, set_index: int) -> Check:
        tokens = list_checked_rows(len(self.positions))
        expected = torch.stack([self.compute_reference(set_index, token) for token in tokens])
        return lambda output: check_attention(output[tokens], expected)


def generate_name(generator: random.Random) -> str:
    query_count = generator.choice([1, 1, 2, 4])
    size = f"b{sample_log_uniform(generator, 1, 128)}_s{query_count}_h{generator.choice([16, 32, 64, 128])}"
    return f"compressed/{size}_k{generator.choice([512, 1024])}{'+correlated' if query_count > 1 else ''}"


PATTERN = (
    r"compressed/(?:b(?P<batch>\d+)_s(?P<queries>\d+)|prefill_t(?P<prefill_tokens>\d+))"
    r"_h(?P<heads>\d+)_k(?P<k>\d+)(?P<correlated>\+correlated)?"
)
DEFAULT_NAMES = [
    "compressed/b1_s1_h64_k512",
    "compressed/b32_s1_h64_k512",
    "compressed/b128_s1_h128_k1024",
    "compressed/b64_s1_h16_k512",
    "compressed/prefill_t4096_h64_k512+correlated",
]
FAMILIES = [Family(PATTERN, CompressedCase, DEFAULT_NAMES, generate_name)]
