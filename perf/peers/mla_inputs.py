"""The inputs of `sparse_mla_attention`, with their reference output."""

from dataclasses import dataclass

import torch
from attention_inputs import (
    LATENT_WIDTH,
    MLA_SOFTMAX_SCALE,
    ROW_BYTES,
    ROW_WIDTH,
    compute_attention,
    decode_scaled_rows,
    encode_scaled_rows,
    make_page_tables,
    sample_correlated,
    sample_distinct,
)
from graph_timing import plan_input_sets

CONTEXT, PAGE_SIZE = 32768, 64


@dataclass(frozen=True)
class MlaShape:
    is_fp8: bool
    batch: int
    query_count: int
    """Of each sequence."""
    head_count: int
    k: int
    is_prefill: bool
    is_ragged: bool
    is_correlated: bool
    has_fp8_products: bool = False
    """The cache then has the `fp8` format with a scale of 1, and `is_fp8` is true."""

    @property
    def token_count(self) -> int:
        return self.batch * self.query_count


class MlaInputs:
    """Each set has its own cache, queries and page table. The sets share only their logical indices and `lengths`."""

    def __init__(self, device: str, shape: MlaShape) -> None:
        self.device, self.shape = device, shape
        row_bytes = ROW_WIDTH if shape.has_fp8_products else ROW_BYTES if shape.is_fp8 else 2 * ROW_WIDTH
        keys_per_query = shape.k // 2 if shape.is_ragged else shape.k
        new_keys_per_query = keys_per_query // 4 if shape.is_correlated else keys_per_query
        distinct_keys = min(keys_per_query + (shape.query_count - 1) * new_keys_per_query, CONTEXT)
        query_bytes = shape.token_count * (4 * keys_per_query + 2 * shape.head_count * (ROW_WIDTH + LATENT_WIDTH))
        self.sets = plan_input_sets(
            query_bytes + shape.batch * distinct_keys * row_bytes, query_bytes + shape.batch * CONTEXT * row_bytes
        )
        set_count, page_count = self.sets.size, CONTEXT // PAGE_SIZE

        rows = torch.randn(page_count, PAGE_SIZE, ROW_WIDTH, device=device)
        if shape.has_fp8_products:
            pages = rows.to(torch.float8_e4m3fn).view(torch.uint8)
        else:
            pages = encode_scaled_rows(rows) if shape.is_fp8 else rows.bfloat16()
        self.pages = pages.repeat(set_count, shape.batch, 1, 1)
        self.page_tables = make_page_tables(device, set_count, shape.batch, page_count)
        self.q = torch.randn(
            set_count, shape.token_count, shape.head_count, ROW_WIDTH, dtype=torch.bfloat16, device=device
        )
        min_length = 1 if shape.is_ragged else shape.k
        self.lengths = torch.randint(min_length, shape.k + 1, (shape.token_count,), dtype=torch.int32, device=device)
        self.token_lengths = self.lengths if shape.is_ragged else None

        if shape.is_correlated:
            positions = sample_correlated(device, CONTEXT, shape.batch, shape.query_count, shape.k)
        else:
            positions = sample_distinct(device, CONTEXT, shape.batch, shape.query_count, shape.k)
        sequences = torch.arange(shape.batch, device=device)[:, None, None]
        slots = PAGE_SIZE * self.page_tables[:, sequences, positions // PAGE_SIZE] + (positions % PAGE_SIZE).int()
        is_padding = torch.arange(shape.k, device=device) >= self.lengths[:, None]
        self.indices = slots.flatten(1, 2).masked_fill(is_padding, -1).contiguous()

    def compute_reference(self, set_index: int, token: int) -> torch.Tensor:
        indices = self.indices[set_index, token]
        rows = self.pages[set_index].flatten(0, 1)[indices[indices >= 0]]
        if self.shape.has_fp8_products:
            rows = rows.view(torch.float8_e4m3fn)
        elif self.shape.is_fp8:
            rows = decode_scaled_rows(rows)
        return compute_attention(self.q[set_index, token], rows, rows[:, :LATENT_WIDTH], MLA_SOFTMAX_SCALE)
