"""mla/FORMAT/bB_sS_hH and mla/FORMAT/prefill_tT_hH, which take _kK, _ragged and +correlated in that order.

FORMAT is fp8_scaled or bf16, or fp8 in a name that ends in +fp8_products.
"""

import random
from collections.abc import Iterator

import torch
import winnow
from attention_inputs import (
    LATENT_WIDTH,
    MAX_FP8_PRODUCT_ERROR,
    MAX_RELATIVE_ERROR,
    MLA_SOFTMAX_SCALE,
    check_attention,
    list_checked_rows,
)
from case_family import Call, Case, Check, Family, Fields, Peer, sample_log_uniform
from mla_inputs import MlaInputs, MlaShape
from mla_peers import list_mla_peers
from top_k_cases import DEFAULT_K


class MlaCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        shape = MlaShape(
            is_fp8=fields["format"] != "bf16",
            batch=int(fields.get("batch", 1)),
            query_count=int(fields.get("queries") or fields["prefill_tokens"]),
            head_count=int(fields["heads"]),
            k=int(fields.get("k", DEFAULT_K)),
            is_prefill="prefill_tokens" in fields,
            is_ragged="ragged" in fields,
            is_correlated="correlated" in fields,
            has_fp8_products="fp8" in fields,
        )
        self.cache_format = winnow.CacheFormat[fields["format"]]
        self.ctx, self.inputs = ctx, MlaInputs(ctx.device, shape)
        self.sets = self.inputs.sets

    def make_winnow_call(self) -> Call:
        inputs = self.inputs
        fp8_products = inputs.shape.has_fp8_products
        storage = inputs.pages.view(torch.uint8).unsqueeze(2)
        outputs = inputs.q.new_zeros(*inputs.q.shape[:-1], LATENT_WIDTH)

        def attend(i: int) -> torch.Tensor:
            cache = winnow.PagedCache(storage[i], format=self.cache_format)
            keys = winnow.SparseIndices(inputs.indices[i], token_lengths=inputs.token_lengths)
            winnow.sparse_mla_attention(
                self.ctx, inputs.q[i], cache, keys, MLA_SOFTMAX_SCALE, outputs[i], fp8_products=fp8_products
            )
            return outputs[i]

        return attend

    def list_peers(self) -> Iterator[Peer]:
        return list_mla_peers(self.inputs)

    def make_check(self, set_index: int) -> Check:
        tokens = list_checked_rows(self.inputs.shape.token_count)
        expected = torch.stack([self.inputs.compute_reference(set_index, token) for token in tokens])
        max_error = MAX_FP8_PRODUCT_ERROR if self.inputs.shape.has_fp8_products else MAX_RELATIVE_ERROR
        return lambda output: check_attention(output[tokens], expected, max_error)


def generate_name(generator: random.Random) -> str:
    if generator.random() < 0.25:
        size, is_correlated = f"prefill_t{sample_log_uniform(generator, 256, 4096)}", generator.random() < 0.5
    else:
        query_count = generator.choice([1, 1, 2, 3, 4])
        size, is_correlated = f"b{sample_log_uniform(generator, 1, 128)}_s{query_count}", query_count > 1
    cache_format, heads = generator.choice(["fp8_scaled", "fp8_scaled", "bf16"]), generator.choice([8, 16, 32, 64, 128])
    suffixes = generator.choice(["", "", "_k512", "_k1024"]) + generator.choice(["", "", "_ragged"])
    return f"mla/{cache_format}/{size}_h{heads}{suffixes}{'+correlated' if is_correlated else ''}"


PATTERN = (
    r"mla/(?P<format>fp8_scaled|bf16|(?P<fp8>fp8))/"
    r"(?:b(?P<batch>\d+)_s(?P<queries>\d+)|prefill_t(?P<prefill_tokens>\d+))"
    r"_h(?P<heads>\d+)(?:_k(?P<k>\d+))?(?P<ragged>_ragged)?(?P<correlated>\+correlated)?(?(fp8)\+fp8_products)"
)
DEFAULT_NAMES = [
    "mla/fp8_scaled/b1_s1_h128",
    "mla/fp8_scaled/b8_s1_h128",
    "mla/fp8_scaled/b32_s1_h128",
    "mla/fp8_scaled/b128_s2_h128",
    "mla/fp8_scaled/b12_s3_h128",
    "mla/fp8_scaled/b1_s1_h64",
    "mla/fp8_scaled/b8_s1_h64",
    "mla/fp8_scaled/b32_s1_h64",
    "mla/fp8_scaled/b128_s1_h64",
    "mla/fp8_scaled/b96_s1_h64_k512",
    "mla/fp8_scaled/b48_s1_h32",
    "mla/fp8_scaled/b1_s1_h16",
    "mla/fp8_scaled/b32_s1_h16",
    "mla/fp8_scaled/b128_s1_h16",
    "mla/fp8_scaled/b1_s1_h8",
    "mla/fp8_scaled/b48_s1_h8",
    "mla/fp8_scaled/b12_s4_h32+correlated",
    "mla/fp8_scaled/b48_s4_h16+correlated",
    "mla/fp8_scaled/b96_s4_h8+correlated",
    "mla/fp8_scaled/prefill_t4096_h128",
    "mla/fp8_scaled/prefill_t2048_h16+correlated",
    "mla/fp8/prefill_t4096_h128+fp8_products",
    "mla/bf16/b32_s1_h16",
    "mla/bf16/b32_s1_h64",
    "mla/bf16/prefill_t2048_h16",
    "mla/bf16/prefill_t4096_h128",
    "mla/bf16/prefill_t4096_h64",
    "mla/bf16/prefill_t2048_h32+correlated",
    "mla/bf16/prefill_t2048_h16+correlated",
    "mla/bf16/prefill_t2048_h8+correlated",
]
FAMILIES = [Family(PATTERN, MlaCase, DEFAULT_NAMES, generate_name)]
