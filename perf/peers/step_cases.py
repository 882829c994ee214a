"""step/bB_hH: the calls of select/, decode/ and logits/v128256_k50, and then `advance`."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import winnow
from attention_inputs import LATENT_WIDTH, NON_ROTARY_WIDTH, ROW_BYTES
from case_family import Call, Case, Check, Family, Fields, Peer, expect, make_index_output, sample_log_uniform
from decode_inputs import VALUE_WIDTH, DecodeInputs
from graph_timing import plan_input_sets
from indexer_inputs import KEY_BYTES, PAGE_SIZE, IndexerInputs, IndexerShape
from penalty_cases import FREE_ENTRY_COUNT
from sampling_cases import ENTRY_COUNT, MIN_LOGITS_SET_COUNT, LogitsCase
from sampling_peers import SamplingProblem
from top_k_cases import DEFAULT_K

CONTEXT, VOCAB, SAMPLING_K = 32768, 128256, 50
POSITION = CONTEXT - FREE_ENTRY_COUNT
"""Of the new token. One replay advances a set by at most `FREE_ENTRY_COUNT` steps."""


class StepOutput(NamedTuple):
    indices: torch.Tensor
    has_physical_indices: bool
    attention: torch.Tensor
    tokens: torch.Tensor


class StepCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx = ctx
        self.batch, self.head_count = batch, head_count = int(fields["batch"]), int(fields["heads"])
        weight_bytes = head_count * LATENT_WIDTH * (NON_ROTARY_WIDTH + VALUE_WIDTH)
        call_bytes = weight_bytes + batch * (CONTEXT * KEY_BYTES + DEFAULT_K * ROW_BYTES + 2 * VOCAB + 8 * ENTRY_COUNT)
        self.sets = plan_input_sets(call_bytes, call_bytes + batch * CONTEXT * ROW_BYTES, MIN_LOGITS_SET_COUNT)
        self.indexer = IndexerInputs(ctx.device, IndexerShape([POSITION + 1] * batch, CONTEXT), self.sets.size)
        self.decoder = DecodeInputs(ctx, self.indexer.page_tables, head_count, POSITION)
        self.sampling = LogitsCase(ctx, SamplingProblem(ctx.device, VOCAB, SAMPLING_K, batch), self.sets)
        self.cache_lengths = self.indexer.cache_lengths.repeat(self.sets.size, 1)

    def reset(self) -> None:
        self.sampling.reset()
        self.cache_lengths.fill_(POSITION)

    def make_winnow_call(self) -> Call:
        indices = make_index_output(self.ctx.device, self.sets.size, self.batch, DEFAULT_K)
        attention = self.decoder.q.new_zeros(self.sets.size, self.batch, self.head_count, VALUE_WIDTH)
        sample = self.sampling.make_winnow_call()

        def run_step(i: int) -> StepOutput:
            batch = winnow.RaggedBatch(self.indexer.row_offsets, self.cache_lengths[i])
            winnow.select_tokens(self.ctx, *self.indexer.get_winnow_arguments(i), batch, indices[i])
            self.decoder.run_winnow(i, batch, indices[i], attention[i])
            tokens = sample(i)
            winnow.advance(self.ctx, batch)
            return StepOutput(indices[i], False, attention[i], tokens)

        return run_step

    def make_peer_call(self, make_sampling_call: Callable[[], Call]) -> Call:
        """SGLang's top-k also translates its indices through the page table, as FlashMLA requires."""
        from sglang.kernels.ops.attention.dsv4.topk import plan_topk_v2, topk_transform_paged_v2

        indices = make_index_output(self.ctx.device, self.sets.size, self.batch, DEFAULT_K)
        lengths, tables = self.indexer.row_lengths, self.indexer.page_tables
        compute_scores, plan = self.indexer.make_deep_gemm_paged(1), plan_topk_v2(lengths)
        decode, sample = self.decoder.make_flash_mla_decode(), make_sampling_call()

        def run_step(i: int) -> StepOutput:
            topk_transform_paged_v2(compute_scores(i), lengths, tables[i], indices[i], PAGE_SIZE, plan)
            return StepOutput(indices[i], True, decode(i, indices[i]), sample(i))

        return run_step

    def list_peers(self) -> Iterator[Peer]:
        for peer in self.sampling.list_peers():
            make_call = partial(self.make_peer_call, peer.make_call)
            yield Peer("DeepGEMM + SGLang top-k v2 + FlashMLA + the fastest sampler", peer.variant, make_call)

    def convert_to_logical(self, set_index: int, indices: torch.Tensor) -> torch.Tensor:
        is_page = (indices // PAGE_SIZE)[..., None] == self.indexer.page_tables[set_index, :, None]
        expect(is_page.any(-1), "a physical index is not on a page of its sequence")
        return is_page.int().argmax(-1) * PAGE_SIZE + indices % PAGE_SIZE

    def make_check(self, set_index: int) -> Check:
        check_tokens = self.sampling.make_check(set_index)

        def check_step(output: StepOutput) -> None:
            indices = output.indices
            if output.has_physical_indices:
                indices = self.convert_to_logical(set_index, indices)
            self.indexer.check_selection(set_index, indices)
            self.decoder.check_output(set_index, indices, output.attention)
            check_tokens(output.tokens)

        return check_step


def generate_name(generator: random.Random) -> str:
    return f"step/b{sample_log_uniform(generator, 1, 64)}_h{generator.choice([16, 32, 64, 128])}"


FAMILIES = [Family(r"step/b(?P<batch>\d+)_h(?P<heads>\d+)", StepCase, ["step/b1_h128", "step/b32_h16"], generate_name)]
