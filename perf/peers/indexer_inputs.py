"""The inputs of DeepSeek-V3.2's indexer, with their reference scores and DeepGEMM's calls on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch
import winnow
from case_family import Call, make_fp8_normal, round_up
from top_k_cases import check_top_k

PAGE_SIZE = 64
HEAD_WIDTH = 128
KEY_BYTES = HEAD_WIDTH + 4
SCORE_TOLERANCE = 2e-3
"""The error bound of a score, relative to the largest magnitude in its row."""


@dataclass(frozen=True)
class IndexerShape:
    """The queries are the last `token_count` tokens of each sequence. A page table row maps `width` positions."""

    context_lengths: list[int]
    width: int
    token_count: int = 1
    head_count: int = 64
    is_prefill: bool = False

    @property
    def row_count(self) -> int:
        return len(self.context_lengths) * self.token_count


class IndexerInputs:
    """Each set has its own queries, and its own keys on shuffled pages."""

    def __init__(self, device: str, shape: IndexerShape, set_count: int) -> None:
        self.shape = shape
        sequence_count, token_count = len(shape.context_lengths), shape.token_count
        self.pages_per_sequence = round_up(max(shape.context_lengths), PAGE_SIZE) // PAGE_SIZE
        page_count = set_count * sequence_count * self.pages_per_sequence
        pages = torch.randperm(page_count, dtype=torch.int32, device=device).view(set_count, sequence_count, -1)
        padding = round_up(shape.width, PAGE_SIZE) // PAGE_SIZE - self.pages_per_sequence
        self.page_tables = torch.nn.functional.pad(pages, (0, padding))
        self.key_codes = make_fp8_normal(device, 128, page_count, PAGE_SIZE, HEAD_WIDTH)
        self.key_scales = torch.where(torch.rand(page_count, PAGE_SIZE, device=device) < 1 / 8, 2.0**-6, 2.0**-7)
        self.query_codes = make_fp8_normal(device, 128, set_count, shape.row_count, shape.head_count, HEAD_WIDTH)
        self.weights = 1e-4 * torch.randn(set_count, shape.row_count, shape.head_count, device=device)
        self.row_offsets = token_count * torch.arange(sequence_count + 1, dtype=torch.int32, device=device)
        self.cache_lengths = torch.tensor(shape.context_lengths, dtype=torch.int32, device=device) - token_count
        new_tokens = torch.arange(1, token_count + 1, dtype=torch.int32, device=device)
        self.row_lengths = (self.cache_lengths[:, None] + new_tokens).flatten()
        self.checked_rows = sorted({0, shape.row_count // 3, 2 * shape.row_count // 3, shape.row_count - 1})

    def get_winnow_arguments(self, set_index: int) -> tuple[winnow.IndexQueries, winnow.IndexCache]:
        return (
            winnow.IndexQueries(self.query_codes[set_index], self.weights[set_index]),
            winnow.IndexCache(self.key_codes, self.key_scales, self.page_tables[set_index]),
        )

    def gather_keys(self, set_index: int, sequence: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns one sequence's codes and scales as contiguous tensors."""
        pages = self.page_tables[set_index, sequence, : self.pages_per_sequence]
        codes = self.key_codes.view(torch.uint8)[pages].view(torch.float8_e4m3fn)
        return codes.flatten(0, 1), self.key_scales[pages].flatten()

    def compute_reference_scores(self, set_index: int) -> torch.Tensor:
        """Returns the scores of `checked_rows`. Columns past a row's length are unspecified."""
        rows = []
        for row in self.checked_rows:
            codes, scales = self.gather_keys(set_index, row // self.shape.token_count)
            products = self.query_codes[set_index, row].float() @ codes.float().T
            rows.append(scales * (self.weights[set_index, row] @ products.relu()))
        return torch.stack(rows)

    def check_selection(self, set_index: int, indices: torch.Tensor) -> None:
        rows = self.checked_rows
        scores = self.compute_reference_scores(set_index)
        check_top_k(scores, self.row_lengths[rows], indices[rows], 2 * SCORE_TOLERANCE)

    @cached_property
    def packed_pages(self) -> torch.Tensor:
        """The keys in DeepGEMM's format, in which a page's scales follow its codes."""
        parts = [self.key_codes.view(torch.uint8).flatten(1), self.key_scales.view(torch.uint8)]
        return torch.cat(parts, dim=1).view(-1, PAGE_SIZE, 1, KEY_BYTES)

    def make_deep_gemm_paged(self, group_size: int) -> Call:
        """Each group of `group_size` consecutive queries is one DeepGEMM request, which reads the keys once."""
        from vllm.third_party import deep_gemm

        deep_gemm.set_pdl(True)
        pages, width = self.packed_pages, self.shape.width
        queries = self.query_codes.unflatten(1, (-1, group_size))
        lengths = self.row_lengths.view(-1, group_size)
        tables = self.page_tables.repeat_interleave(self.shape.token_count // group_size, dim=1)
        cluster_size = 2 if group_size == 4 else 1
        schedule = deep_gemm.get_paged_mqa_logits_metadata(lengths, PAGE_SIZE, deep_gemm.get_num_sms() // cluster_size)
        return lambda i: deep_gemm.fp8_fp4_paged_mqa_logits(
            (queries[i], None), pages, self.weights[i], lengths, tables[i], schedule, width
        )

    def make_deep_gemm_contiguous(self) -> Call:
        """For one sequence. Its keys are gathered before the timed call."""
        from vllm.third_party import deep_gemm

        deep_gemm.set_pdl(True)
        keys = [self.gather_keys(set_index, 0) for set_index in range(len(self.page_tables))]
        starts = torch.zeros_like(self.row_lengths)
        return lambda i: deep_gemm.fp8_fp4_mqa_logits(
            (self.query_codes[i], None), keys[i], self.weights[i], starts, self.row_lengths, self.shape.width
        )

    def list_deep_gemm_variants(self) -> Iterator[tuple[str, Callable[[], Call]]]:
        """Yields the name and a factory of each call that returns `scores [rows, width]`."""
        if self.shape.is_prefill:
            yield "contiguous", self.make_deep_gemm_contiguous
            return
        for group_size in (1, 2, 4):
            if self.shape.token_count % group_size == 0:
                yield f"next_n={group_size}", partial(self.make_deep_gemm_paged, group_size)
