"""scores/SHAPE and select/SHAPE, where SHAPE is bB[_sS] or prefill_tT, and then [_cC][_hH][_kK]."""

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
    sample_length_modifiers,
    sample_log_uniform,
)
from graph_timing import plan_input_sets
from indexer_inputs import KEY_BYTES, SCORE_TOLERANCE, IndexerInputs, IndexerShape
from top_k_cases import DEFAULT_K
from top_k_peers import TopK, TopKProblem, list_top_k_peers


class IndexerCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx = ctx
        self.k = int(fields.get("k", DEFAULT_K))
        sequence_count, context = int(fields.get("batch", 1)), int(fields.get("context", 32768))
        token_count = int(fields.get("prefill_tokens", fields.get("tokens", 1)))
        if token_count > context:
            raise ValueError(f"{token_count} query tokens exceed the context of {context}")
        lengths = make_lengths(fields, sequence_count, context, token_count)
        head_count = int(fields.get("heads", 64))
        shape = IndexerShape(lengths, get_width(fields, context), token_count, head_count, "prefill_tokens" in fields)
        query_count = shape.row_count * head_count
        self.sets = plan_input_sets(
            KEY_BYTES * (sum(lengths) + query_count), KEY_BYTES * (sequence_count * context + query_count)
        )
        self.inputs = IndexerInputs(ctx.device, shape, self.sets.size)
        self.batch = winnow.RaggedBatch(self.inputs.row_offsets, self.inputs.cache_lengths)


class ScoresCase(IndexerCase):
    def make_winnow_call(self) -> Call:
        scores = torch.zeros(self.inputs.shape.row_count, self.inputs.shape.width, device=self.ctx.device)

        def compute_scores(set_index: int) -> torch.Tensor:
            arguments = self.inputs.get_winnow_arguments(set_index)
            winnow.index_scores(self.ctx, *arguments, self.batch, scores, pad_rows=False)  # DeepGEMM does not pad.
            return scores

        return compute_scores

    def list_peers(self) -> Iterator[Peer]:
        for variant, make_call in self.inputs.list_deep_gemm_variants():
            yield Peer("DeepGEMM", variant, make_call)

    def make_check(self, set_index: int) -> Check:
        def check_scores(scores: torch.Tensor) -> None:
            reference = self.inputs.compute_reference_scores(set_index)
            for row, expected in zip(self.inputs.checked_rows, reference, strict=True):
                length = int(self.inputs.row_lengths[row])
                error = (scores[row, :length] - expected[:length]).abs().max() / expected.abs().max()
                expect(error <= SCORE_TOLERANCE, f"row {row} has a relative error of {error:.2g}")

        return check_scores


class SelectionCase(IndexerCase):
    def make_output(self) -> torch.Tensor:
        return make_index_output(self.ctx.device, self.sets.size, self.inputs.shape.row_count, self.k)

    def make_winnow_call(self) -> Call:
        indices = self.make_output()

        def select(set_index: int) -> torch.Tensor:
            winnow.select_tokens(self.ctx, *self.inputs.get_winnow_arguments(set_index), self.batch, indices[set_index])
            return indices[set_index]

        return select

    def make_peer_call(self, make_scoring: Callable[[], Call], make_top_k: Callable[[], TopK]) -> Call:
        compute_scores, top_k, indices = make_scoring(), make_top_k(), self.make_output()

        def select(set_index: int) -> torch.Tensor:
            top_k(compute_scores(set_index), indices[set_index])
            return indices[set_index]

        return select

    def list_peers(self) -> Iterator[Peer]:
        problem = TopKProblem(self.inputs.row_lengths, self.inputs.shape.width, self.k)
        for scoring_variant, make_scoring in self.inputs.list_deep_gemm_variants():
            for _, top_k_variant, make_top_k in list_top_k_peers(problem):
                make_call = partial(self.make_peer_call, make_scoring, make_top_k)
                yield Peer("DeepGEMM + the fastest top-k", f"{scoring_variant}, {top_k_variant}", make_call)

    def make_check(self, set_index: int) -> Check:
        return partial(self.inputs.check_selection, set_index)


def generate_scores_name(generator: random.Random) -> str:
    context = sample_log_uniform(generator, 4096, 262144)
    batch = sample_log_uniform(generator, 1, min(128, 2**21 // context))
    token_count, head_count = generator.choice([1, 1, 2, 3, 4]), generator.choice([32, 64])
    return f"scores/b{batch}_s{token_count}_c{context}_h{head_count}{sample_length_modifiers(generator)}"


def generate_selection_name(generator: random.Random) -> str:
    k = generator.choice([512, 1024, 2048, 2048])
    if generator.random() < 0.25:
        token_count, context = sample_log_uniform(generator, 256, 4096), sample_log_uniform(generator, 4096, 32768)
        return f"select/prefill_t{token_count}_c{context}_h{generator.choice([32, 64])}_k{k}"
    shape, separator, modifiers = generate_scores_name(generator).removeprefix("scores/").partition("+")
    return f"select/{shape}_k{k}{separator}{modifiers}"


SHAPE_PATTERN = (
    r"(?:b(?P<batch>\d+)(?:_s(?P<tokens>\d+))?|prefill_t(?P<prefill_tokens>\d+))"
    r"(?:_c(?P<context>\d+))?(?:_h(?P<heads>\d+))?(?:_k(?P<k>\d+))?" + LENGTH_MODIFIERS
)
SCORES_SHAPES = ["b1", "b32", "b48_s4_h32"]
SELECTION_SHAPES = [*SCORES_SHAPES, "b3_c8192", "b1_c262144", "b96_c8192_k512", "prefill_t2048", "prefill_t4096_c8192"]
FAMILIES = [
    Family(f"scores/{SHAPE_PATTERN}", ScoresCase, [f"scores/{shape}" for shape in SCORES_SHAPES], generate_scores_name),
    Family(
        f"select/{SHAPE_PATTERN}",
        SelectionCase,
        [f"select/{shape}" for shape in SELECTION_SHAPES],
        generate_selection_name,
    ),
]
