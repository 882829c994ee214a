"""masked/MASK[_bB][_hH][_gG][_qQ][_kK][_dD][_wW]: `masked_attention` in bfloat16."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import winnow
from attention_inputs import check_attention, compute_attention, list_checked_rows
from case_family import Call, Case, Check, Family, Fields, Peer, sample_log_uniform
from graph_timing import plan_input_sets


class MaskedCase(Case):
    """Queries are the last positions of their sequence. Every call returns `[batch, queries, heads, width]`."""

    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx, device = ctx, ctx.device
        self.kind, self.has_tensor = fields["mask"].removesuffix("_tensor"), fields["mask"].endswith("_tensor")
        batch, head_count, width = (
            int(fields.get("batch", 2)),
            int(fields.get("heads", 16)),
            int(fields.get("width", 128)),
        )
        group_count = int(fields.get("groups", head_count))
        self.query_count = query_count = int(fields.get("queries", 4096))
        self.key_count = key_count = int(fields.get("keys", 4096))
        self.window = int(fields.get("window", 512)) if self.kind == "window" else key_count
        if query_count > key_count:
            raise ValueError(f"query_count {query_count} exceeds key_count {key_count}")

        bias_heads = head_count if self.kind == "dense" else int(self.has_tensor)
        row_count = query_count * head_count + min(key_count, query_count + self.window) * group_count
        call_bytes = batch * (4 * width * row_count + 2 * bias_heads * query_count * key_count)
        self.sets = plan_input_sets(call_bytes, call_bytes + 4 * batch * key_count * group_count * width)
        make_normal = partial(torch.randn, self.sets.size, batch, dtype=torch.bfloat16, device=device)
        self.q = make_normal(query_count, head_count, width)
        self.k, self.v = make_normal(key_count, group_count, width), make_normal(key_count, group_count, width)
        if self.kind == "dense":
            self.bias = make_normal(head_count, query_count, key_count)
        elif self.has_tensor:
            self.bias = self.make_position_bias(list(range(query_count))).repeat(self.sets.size, batch, 1, 1, 1)

    def make_position_bias(self, queries: list[int]) -> torch.Tensor:
        """Returns `[len(queries), keys]`: 0 for a key in the query's causal window, and -inf for the others."""
        positions = torch.tensor(queries, device=self.ctx.device) + (self.key_count - self.query_count)
        distances = positions[:, None] - torch.arange(self.key_count, device=self.ctx.device)
        return torch.where((distances >= 0) & (distances < self.window), 0.0, -torch.inf).bfloat16()

    def make_winnow_call(self) -> Call:
        outputs = torch.zeros_like(self.q)

        def attend(i: int) -> torch.Tensor:
            mask: winnow.Mask
            if self.has_tensor:
                mask = winnow.MaterializedMask(self.bias[i])
            else:
                mask = winnow.SlidingWindowMask(self.window) if self.kind == "window" else winnow.mask_named(self.kind)
            winnow.masked_attention(self.ctx, self.q[i], self.k[i], self.v[i], mask, outputs[i])
            return outputs[i]

        return attend

    def get_head_major_inputs(self, set_index: int) -> list[torch.Tensor]:
        return [tensor[set_index].transpose(1, 2) for tensor in (self.q, self.k, self.v)]

    def make_cudnn(self) -> Call:
        from torch.nn.attention import SDPBackend, sdpa_kernel

        def attend(i: int) -> torch.Tensor:
            q, k, v = self.get_head_major_inputs(i)
            bias, is_causal = (self.bias[i], False) if self.has_tensor else (None, self.kind == "causal")
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                return torch.nn.functional.scaled_dot_product_attention(
                    q, k, v, bias, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1]
                ).transpose(1, 2)

        return attend

    def make_flex_attention(self) -> Call:
        """The block mask is made once and is not timed. All sets use it, since their mask tensors are equal."""
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        offset, window = self.key_count - self.query_count, self.window
        is_visible = self.bias[0, :, 0] == 0 if self.has_tensor else None

        def is_unmasked(sequence: Any, _head: Any, query: Any, key: Any) -> Any:
            if is_visible is not None:
                return is_visible[sequence, query, key]
            return (key <= query + offset) & (key > query + offset - window)

        batch = self.q.shape[1] if self.has_tensor else None
        mask = create_block_mask(is_unmasked, batch, None, self.query_count, self.key_count, device=self.ctx.device)
        torch.compiler.reset()  # Otherwise the shapes of earlier cases count towards the recompilation limit.
        attend = torch.compile(flex_attention, fullgraph=True, dynamic=False)
        is_grouped = self.q.shape[3] != self.k.shape[3]
        return lambda i: attend(*self.get_head_major_inputs(i), block_mask=mask, enable_gqa=is_grouped).transpose(1, 2)

    def make_flash_attention(self, is_planned: bool) -> Call:
        from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

        _, batch, _, head_count, width = self.q.shape
        sequences = torch.arange(batch + 1, dtype=torch.int32, device=self.ctx.device)
        query_offsets, key_offsets = self.query_count * sequences, self.key_count * sequences
        window = (self.window - 1, 0) if self.kind == "window" else (-1, -1)
        options = {"cu_seqlens_q": query_offsets, "causal": self.kind != "null", "window_size": window}
        sizes = batch, self.query_count, self.key_count, head_count, self.k.shape[3], width
        schedule = get_scheduler_metadata(*sizes, key_offsets.diff(), num_splits=1, **options) if is_planned else None
        return lambda i: flash_attn_varlen_func(
            *(tensor[i].flatten(0, 1) for tensor in (self.q, self.k, self.v)),
            max_seqlen_q=self.query_count,
            max_seqlen_k=self.key_count,
            cu_seqlens_k=key_offsets,
            scheduler_metadata=schedule,
            num_splits=1 if is_planned else 0,
            fa_version=3,
            **options,
        ).unflatten(0, (batch, -1))

    def list_peers(self) -> Iterator[Peer]:
        if not self.has_tensor:
            for is_planned in (True, False):
                yield Peer("FlashAttention-3", f"{is_planned=}", partial(self.make_flash_attention, is_planned))
        # PyTorch's causal mask puts the queries at the first positions.
        if self.has_tensor or self.kind == "null" or (self.kind == "causal" and self.query_count == self.key_count):
            yield Peer("cuDNN", "scaled_dot_product_attention", self.make_cudnn)
        if self.kind == "window" or (self.kind == "causal" and self.has_tensor):
            yield Peer("FlexAttention", "block mask", self.make_flex_attention)

    def make_check(self, set_index: int) -> Check:
        """Checks some queries of the last head of the last sequence."""
        queries = list_checked_rows(self.query_count)
        bias: torch.Tensor | float = 0.0
        if self.kind != "null":
            bias = self.bias[set_index, -1, -1, queries] if self.has_tensor else self.make_position_bias(queries)
        q, k, v = (tensor[set_index, -1, :, -1] for tensor in (self.q, self.k, self.v))
        expected = compute_attention(q[queries], k, v, q.shape[1] ** -0.5, bias)
        return lambda output: check_attention(output[-1, queries, -1], expected)


def generate_name(generator: random.Random) -> str:
    mask, head_count = generator.choice(["null", "causal", "window"]), generator.choice([8, 16, 32])
    batch, length = sample_log_uniform(generator, 1, 4), sample_log_uniform(generator, 1024, 8192)
    group_count, width = head_count // generator.choice([1, 4]), generator.choice([64, 128])
    window = f"_w{generator.choice([128, 512, 1024])}" if mask == "window" else ""
    return f"masked/{mask}_b{batch}_h{head_count}_g{group_count}_q{length}_k{length}_d{width}{window}"


PATTERN = (
    r"masked/(?P<mask>null|causal|window|(?:causal|window|dense)_tensor)(?:_b(?P<batch>\d+))?(?:_h(?P<heads>\d+))?"
    r"(?:_g(?P<groups>\d+))?(?:_q(?P<queries>\d+))?(?:_k(?P<keys>\d+))?(?:_d(?P<width>\d+))?(?:_w(?P<window>\d+))?"
)
DEFAULT_NAMES = ["masked/dense_tensor", "masked/causal_tensor", "masked/causal", "masked/window"]
FAMILIES = [Family(PATTERN, MaskedCase, DEFAULT_NAMES, generate_name)]
