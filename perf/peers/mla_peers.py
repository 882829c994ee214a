"""The sparse MLA kernels of FlashMLA, SGLang, FlashInfer and FlashAttention-3. Padding and planning are not timed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from attention_inputs import LATENT_WIDTH, MLA_SOFTMAX_SCALE, ROTARY_WIDTH, ROW_WIDTH
from case_family import Call, Peer, round_up
from mla_inputs import CONTEXT, MlaInputs

FLASH_MLA_TILE_HEADS = 64
VLLM_UNPADDED_HEAD_COUNTS = (8, 16, 32)
FLASHINFER_HEAD_COUNT, FLASHINFER_K, FLASHINFER_MAX_TOKENS = 8, 2048, 64

FlashMla = tuple[Any, Callable[..., Any], Callable[..., Any]]
"""An empty schedule, the decoding function and the prefill function of one fork."""


def load_sglang_flash_mla() -> FlashMla:
    from flash_mla import flash_mla_sparse_fwd, flash_mla_with_kvcache, get_mla_metadata

    prefill = partial(flash_mla_sparse_fwd, use_legacy=True, return_log2_lse=False)
    return get_mla_metadata()[0], partial(flash_mla_with_kvcache, use_legacy=True), prefill


def load_vllm_flash_mla() -> FlashMla:
    from vllm.third_party.flashmla import flash_mla_interface as interface

    return interface.get_mla_metadata()[0], interface.flash_mla_with_kvcache, interface.flash_mla_sparse_fwd


FLASH_MLA_FORKS = {"SGLang's FlashMLA": load_sglang_flash_mla, "vLLM's FlashMLA": load_vllm_flash_mla}


def pad_heads(q: torch.Tensor) -> torch.Tensor:
    padding = round_up(q.shape[-2], FLASH_MLA_TILE_HEADS) - q.shape[-2]
    return torch.nn.functional.pad(q, (0, 0, 0, padding)) if padding else q


def make_flash_mla_decoder(load_fork: Callable[[], FlashMla]) -> Callable[..., torch.Tensor]:
    """Returns a function of `q [B, S, H, row]`, FP8 `pages` and `indices [B, S, k]`.

    Its first call, which is not timed, fills the schedule.
    """
    schedule, decode, _ = load_fork()

    def attend(q: torch.Tensor, pages: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        output, _ = decode(
            q,
            pages.unsqueeze(2),
            block_table=None,
            cache_seqlens=None,
            head_dim_v=LATENT_WIDTH,
            tile_scheduler_metadata=schedule,
            softmax_scale=MLA_SOFTMAX_SCALE,
            is_fp8_kvcache=True,
            indices=indices,
        )
        return output.flatten(0, 1)

    return attend


def make_flash_mla_decode(inputs: MlaInputs, load_fork: Callable[[], FlashMla], batch: int) -> Call:
    """The kernel receives the tokens as `batch` sequences."""
    decode = make_flash_mla_decoder(load_fork)
    q, indices = pad_heads(inputs.q).unflatten(1, (batch, -1)), inputs.indices.unflatten(1, (batch, -1))
    return lambda i: decode(q[i], inputs.pages[i], indices[i])[:, : inputs.shape.head_count]


def make_row_converter(row_count: int, device: str) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Returns vLLM's conversion of the FP8 `pages` that a `table [1, pages]` lists to bfloat16 rows in that order."""
    import vllm._C_stable_libtorch  # noqa: F401 (registers torch.ops._C_cache_ops)

    rows = torch.empty(row_count, ROW_WIDTH, dtype=torch.bfloat16, device=device)
    starts = torch.zeros(1, dtype=torch.int32, device=device)

    def convert_rows(pages: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
        torch.ops._C_cache_ops.cp_gather_and_upconvert_fp8_kv_cache(pages, rows, table, starts, 1, None)
        return rows.view(-1, 1, ROW_WIDTH)

    return convert_rows


def make_bfloat16_rows(inputs: MlaInputs) -> Call:
    """Returns a call that gives a set's rows in physical order. It converts an FP8 cache each time."""
    if not inputs.shape.is_fp8:
        return lambda i: inputs.pages[i].view(-1, 1, ROW_WIDTH)
    page_count, page_size = inputs.pages.shape[1:3]
    convert_rows = make_row_converter(page_count * page_size, inputs.device)
    table = torch.arange(page_count, dtype=torch.int32, device=inputs.device)[None]
    return lambda i: convert_rows(inputs.pages[i], table)


def make_flash_mla_prefill(inputs: MlaInputs, load_fork: Callable[[], FlashMla], pads_heads: bool) -> Call:
    _, _, prefill = load_fork()
    q, indices = pad_heads(inputs.q) if pads_heads else inputs.q, inputs.indices.unsqueeze(2)
    get_rows = make_bfloat16_rows(inputs)

    def attend(i: int) -> torch.Tensor:
        output, _, _ = prefill(q[i], get_rows(i), indices[i], MLA_SOFTMAX_SCALE, topk_length=inputs.token_lengths)
        return output[:, : inputs.shape.head_count]

    return attend


def make_q8kv8_prefill(inputs: MlaInputs) -> Call:
    """The kernel takes FP8 queries, whose conversion is not timed. It skips padding by its indices."""
    from sglang.kernels.ops.attention.sparse_mla_q8kv8_prefill_sm90 import sparse_mla_q8kv8_prefill_fwd

    q, indices = pad_heads(inputs.q).to(torch.float8_e4m3fn), inputs.indices.unsqueeze(2)
    rows = inputs.pages.view(torch.float8_e4m3fn).flatten(1, 2).unsqueeze(2)
    unit_scale = torch.ones((), device=inputs.device)

    def attend(i: int) -> torch.Tensor:
        output, _, _ = sparse_mla_q8kv8_prefill_fwd(
            q[i], rows[i], indices[i], MLA_SOFTMAX_SCALE, unit_scale, unit_scale
        )
        return output[:, : inputs.shape.head_count]

    return attend


def make_flashinfer_decode(inputs: MlaInputs) -> Call:
    """Makes one call for each `FLASHINFER_MAX_TOKENS` tokens."""
    from flashinfer.mla import get_sparse_mla_sm90_workspace_size_bytes, sparse_mla_decode_sm90

    workspace_bytes = get_sparse_mla_sm90_workspace_size_bytes(FLASHINFER_MAX_TOKENS, 1)
    workspace = torch.zeros(workspace_bytes, dtype=torch.uint8, device=inputs.device)
    outputs = inputs.q.new_zeros(*inputs.q.shape[:-1], LATENT_WIDTH)
    context_lengths = torch.full_like(inputs.lengths, CONTEXT)

    def attend(i: int) -> torch.Tensor:
        for start in range(0, inputs.shape.token_count, FLASHINFER_MAX_TOKENS):
            tokens = slice(start, start + FLASHINFER_MAX_TOKENS)
            sparse_mla_decode_sm90(
                inputs.q[i, tokens].unsqueeze(1),
                inputs.pages[i],
                inputs.indices[i, tokens].unsqueeze(1),
                context_lengths[tokens],
                workspace,
                sm_scale=MLA_SOFTMAX_SCALE,
                out=outputs[i, tokens].unsqueeze(1),
                backend="specialized",
            )
        return outputs[i]

    return attend


def make_flash_attention(inputs: MlaInputs, is_planned: bool) -> Call:
    """Each token is a sequence whose page table, of one-token pages, is its indices."""
    from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

    shape, get_rows = inputs.shape, make_bfloat16_rows(inputs)
    offsets = torch.arange(shape.token_count + 1, dtype=torch.int32, device=inputs.device)
    schedule = None
    if is_planned:
        sizes = shape.token_count, 1, shape.k, shape.head_count, 1, ROTARY_WIDTH
        schedule = get_scheduler_metadata(
            *sizes, inputs.lengths, headdim_v=LATENT_WIDTH, cu_seqlens_q=offsets, page_size=1, causal=True
        )

    def attend(i: int) -> torch.Tensor:
        latent, rotary = get_rows(i).unsqueeze(1).split([LATENT_WIDTH, ROTARY_WIDTH], -1)
        return flash_attn_varlen_func(
            inputs.q[i, ..., LATENT_WIDTH:],
            rotary,
            latent,
            q_v=inputs.q[i, ..., :LATENT_WIDTH],
            max_seqlen_q=1,
            cu_seqlens_q=offsets,
            max_seqlen_k=shape.k,
            seqused_k=inputs.lengths,
            block_table=inputs.indices[i],
            softmax_scale=MLA_SOFTMAX_SCALE,
            causal=True,
            scheduler_metadata=schedule,
            fa_version=3,
        )

    return attend


def list_mla_peers(inputs: MlaInputs) -> Iterator[Peer]:
    shape = inputs.shape
    if shape.has_fp8_products:
        yield Peer("SGLang Q8KV8", "prefill", partial(make_q8kv8_prefill, inputs))
        return
    has_bfloat16_rows = shape.is_prefill or not shape.is_fp8
    for name, load_fork in FLASH_MLA_FORKS.items():
        if has_bfloat16_rows:
            if load_fork is load_vllm_flash_mla and shape.head_count in VLLM_UNPADDED_HEAD_COUNTS:
                yield Peer(name, "prefill, unpadded", partial(make_flash_mla_prefill, inputs, load_fork, False))
            yield Peer(name, "prefill", partial(make_flash_mla_prefill, inputs, load_fork, True))
        if shape.is_fp8:
            yield Peer(name, "decode", partial(make_flash_mla_decode, inputs, load_fork, shape.batch))
            if shape.query_count > 1 and not shape.is_prefill:
                yield Peer(name, "decode, s_q=1", partial(make_flash_mla_decode, inputs, load_fork, shape.token_count))
    if has_bfloat16_rows:
        for is_planned in (True, False):
            yield Peer("FlashAttention-3", f"{is_planned=}", partial(make_flash_attention, inputs, is_planned))
    elif (shape.head_count, shape.k) == (FLASHINFER_HEAD_COUNT, FLASHINFER_K):
        yield Peer("FlashInfer", "sparse_mla_decode_sm90", partial(make_flashinfer_decode, inputs))
