"""The top-k kernels of SGLang and vLLM, behind one signature. None of them sorts its indices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

TopK = Callable[[torch.Tensor, torch.Tensor], object]
"""Takes `scores [rows, width]`, whose rows are 128-byte aligned, and writes `indices [rows, k]`, padded with -1."""


@dataclass(frozen=True)
class TopKProblem:
    lengths: torch.Tensor
    width: int
    k: int
    dtype: torch.dtype = torch.float32


def make_sglang_paged(problem: TopKProblem) -> TopK:
    from sglang.kernels.ops.attention.dsv4.topk import plan_topk_v2, topk_transform_paged_v2

    plan = plan_topk_v2(problem.lengths)
    return lambda scores, indices: topk_transform_paged_v2(scores, problem.lengths, None, indices, 1, plan)


def make_sglang_ragged(problem: TopKProblem) -> TopK:
    from sglang.kernels.ops.attention.dsv4.topk import topk_transform_ragged_v2

    offsets = torch.zeros_like(problem.lengths)
    return lambda scores, indices: topk_transform_ragged_v2(
        scores, problem.lengths, out_offsets=offsets, out_indices=indices
    )


def make_sglang_short_rows(problem: TopKProblem) -> TopK:
    from sglang.kernels.ops.attention.dsv4.topk import topk_transform_bf16_small

    # With one page for each row, physical indices equal logical ones.
    page_table = torch.zeros_like(problem.lengths)[:, None]
    return lambda scores, indices: topk_transform_bf16_small(scores, problem.lengths, page_table, indices, 16384)


def make_deep_select(problem: TopKProblem) -> TopK:
    from sglang.kernels.ops.attention.deep_select import topk

    end = None if (problem.lengths == problem.width).all() else problem.lengths
    return lambda scores, indices: topk(scores, problem.k, end=end, output_idx=indices, idx_oob_fill_value=-1)


def make_vllm_with_workspace(op_name: str, problem: TopKProblem) -> TopK:
    import vllm._C_stable_libtorch  # noqa: F401 (registers torch.ops._C)

    op = getattr(torch.ops._C, op_name)
    workspace = torch.zeros(2**20, dtype=torch.uint8, device=problem.lengths.device)
    return lambda scores, indices: op(scores, problem.lengths, indices, workspace, problem.k, problem.width)


def make_vllm_decode(problem: TopKProblem) -> TopK:
    import vllm._C_stable_libtorch  # noqa: F401 (registers torch.ops._C)

    lengths = problem.lengths[:, None]
    return lambda scores, indices: torch.ops._C.top_k_per_row_decode(
        scores, 1, lengths, indices, len(scores), *scores.stride(), problem.k
    )


def make_vllm_prefill(problem: TopKProblem) -> TopK:
    import vllm._C_stable_libtorch  # noqa: F401 (registers torch.ops._C)

    starts = torch.zeros_like(problem.lengths)
    return lambda scores, indices: torch.ops._C.top_k_per_row_prefill(
        scores, starts, problem.lengths, indices, len(scores), *scores.stride(), problem.k
    )


def list_top_k_peers(problem: TopKProblem) -> Iterator[tuple[str, str, Callable[[], TopK]]]:
    """Yields the peer's name, the variant and a factory for each kernel that supports `problem`."""
    k, is_float = problem.k, problem.dtype == torch.float32
    if k <= 2048:
        yield "SGLang top-k v2", "v2 ragged", partial(make_sglang_ragged, problem)
        if is_float:
            yield "SGLang top-k v2", "v2 paged", partial(make_sglang_paged, problem)
        elif problem.width <= 16384:
            yield "SGLang top-k v2", "bf16_small", partial(make_sglang_short_rows, problem)
    if k <= 4096 and k % 8 == 0:
        yield "DeepSelect", "deep_select", partial(make_deep_select, problem)
    if k in (512, 1024, 2048):
        yield "vLLM", "persistent_topk", partial(make_vllm_with_workspace, "persistent_topk", problem)
        if len(problem.lengths) <= 64:
            yield "vLLM", "cooperative_topk", partial(make_vllm_with_workspace, "cooperative_topk", problem)
    if k <= 8192 and is_float:
        yield "vLLM", "top_k_per_row_decode", partial(make_vllm_decode, problem)
        yield "vLLM", "top_k_per_row_prefill", partial(make_vllm_prefill, problem)
