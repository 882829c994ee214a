"""topk/bB_nN[_kK][_bf16]: `top_k_indices` on normal scores."""

import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
import winnow
from case_family import (
    LENGTH_MODIFIERS,
    Call,
    Case,
    Check,
    Family,
    Fields,
    Peer,
    expect,
    get_width,
    make_index_output,
    make_lengths,
    round_up,
    sample_length_modifiers,
    sample_log_uniform,
)
from graph_timing import plan_input_sets
from top_k_peers import TopK, TopKProblem, list_top_k_peers

DEFAULT_K = 2048


def check_top_k(scores: torch.Tensor, lengths: torch.Tensor, indices: torch.Tensor, tolerance: float = 0) -> None:
    """Checks that each row of `indices` selects the largest of its first `lengths` scores, in any order.

    Ties may resolve either way. `tolerance` is relative to the row's largest magnitude.
    """
    k, width = indices.shape[1], scores.shape[1]
    expect((indices >= -1) & (indices < lengths[:, None]), "an index is outside [-1, length)")
    expect((indices >= 0).sum(1) == lengths.clamp(max=k), "a row does not have min(k, length) indices")
    ordered = indices.sort().values
    expect((ordered.diff() > 0) | (ordered[:, 1:] < 0), "a row has a duplicate index")
    is_padding = torch.arange(width, device=scores.device) >= lengths[:, None]
    expected = scores.masked_fill(is_padding, -torch.inf).topk(min(k, width)).values
    actual = scores.gather(1, indices.clamp(min=0).long()).masked_fill(indices < 0, -torch.inf)
    actual = actual.topk(min(k, width)).values
    bound = tolerance * scores.masked_fill(is_padding, 0).abs().amax(1, keepdim=True)
    expect((actual == expected) | (expected - actual <= bound), "the selected scores are not the k largest")


class TopKCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx = ctx
        row_count, max_length, k = int(fields["rows"]), int(fields["length"]), int(fields.get("k", DEFAULT_K))
        dtype = torch.bfloat16 if "bf16" in fields else torch.float32
        lengths, width = make_lengths(fields, row_count, max_length), get_width(fields, max_length)
        self.problem = TopKProblem(torch.tensor(lengths, dtype=torch.int32, device=ctx.device), width, k, dtype)
        self.has_full_rows = min(lengths) == width
        self.sets = plan_input_sets(
            dtype.itemsize * sum(lengths) + 4 * row_count * k, row_count * (dtype.itemsize * width + 4 * k)
        )
        stride = round_up(width, 128 // dtype.itemsize)
        self.scores = torch.randn(self.sets.size, row_count, stride, dtype=dtype, device=ctx.device)[..., :width]

    def make_call(self, make_top_k: Callable[[], TopK]) -> Call:
        top_k = make_top_k()
        indices = make_index_output(self.ctx.device, *self.scores.shape[:2], self.problem.k)

        def select(set_index: int) -> torch.Tensor:
            top_k(self.scores[set_index], indices[set_index])
            return indices[set_index]

        return select

    def make_winnow_call(self) -> Call:
        lengths = None if self.has_full_rows else self.problem.lengths
        return self.make_call(lambda: partial(winnow.top_k_indices, self.ctx, lengths=lengths))

    def list_peers(self) -> Iterator[Peer]:
        for name, variant, make_top_k in list_top_k_peers(self.problem):
            yield Peer(name, variant, partial(self.make_call, make_top_k))

    def make_check(self, set_index: int) -> Check:
        return partial(check_top_k, self.scores[set_index], self.problem.lengths)


def generate_name(generator: random.Random) -> str:
    length = sample_log_uniform(generator, 4096, 262144)
    modifiers = sample_length_modifiers(generator)
    row_count = sample_log_uniform(generator, 1, 256 if modifiers else min(4096, 2**26 // length))
    k, dtype = generator.choice([512, 1024, 2048, 2048]), generator.choice(["", "", "", "_bf16"])
    return f"topk/b{row_count}_n{length}_k{k}{dtype}{modifiers}"


DEFAULT_SHAPES = [
    "b1_n32768",
    "b32_n32768",
    "b128_n131072",
    "b1_n131072",
    "b3_n262144",
    "b3_n8192",
    "b96_n8192",
    "b48_n16384_k512",
    "b2048_n32768",
    "b4096_n8192_k512",
    "b12_n65536_k512_bf16",
    "b2048_n32768_k512_bf16",
]
FAMILIES = [
    Family(
        r"topk/b(?P<rows>\d+)_n(?P<length>\d+)(?:_k(?P<k>\d+))?(?P<bf16>_bf16)?" + LENGTH_MODIFIERS,
        TopKCase,
        [f"topk/{shape}" for shape in DEFAULT_SHAPES],
        generate_name,
    )
]
