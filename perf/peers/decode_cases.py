"""decode/bB_hH and prompt/tT_hH: `mla_decode` on one token of B sequences, or on one whole prompt of T tokens."""

import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
import winnow
from attention_inputs import (
    LATENT_WIDTH,
    MLA_SOFTMAX_SCALE,
    NON_ROTARY_WIDTH,
    QUERY_WIDTH,
    ROW_BYTES,
    make_page_tables,
    sample_distinct,
)
from case_family import Call, Case, Check, Family, Fields, Peer, round_up, sample_log_uniform
from decode_inputs import VALUE_WIDTH, DecodeInputs
from graph_timing import plan_input_sets
from mla_inputs import CONTEXT, PAGE_SIZE
from mla_peers import (
    FLASH_MLA_FORKS,
    FLASH_MLA_TILE_HEADS,
    VLLM_UNPADDED_HEAD_COUNTS,
    FlashMla,
    load_vllm_flash_mla,
    make_row_converter,
)
from top_k_cases import DEFAULT_K

PEER_NAME = "FlashMLA + two torch.bmm + cache write"


def sample_prompt_indices(token_count: int, k: int) -> torch.Tensor:
    """Returns `[tokens, k]` ascending causal indices, padded with -1.

    Once there is a choice, each token replaces up to a quarter of its predecessor's indices with others.
    """
    permutation = torch.arange(token_count, dtype=torch.int32)  # The first k entries are selected.
    indices = torch.full((token_count, k), -1, dtype=torch.int32)
    for token in range(token_count):
        if token >= k:
            added = k + torch.randperm(token + 1 - k)[: k // 4]
            removed = torch.randperm(k)[: len(added)]
            permutation[removed], permutation[added] = permutation[added], permutation[removed]
        count = min(token + 1, k)
        indices[token, :count] = permutation[:count].sort().values
    return indices


class DecodeCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        device, head_count, self.is_prompt = ctx.device, int(fields["heads"]), "tokens" in fields
        batch, query_count = int(fields.get("batch", 1)), int(fields.get("tokens", 1))
        context, position = (round_up(query_count, PAGE_SIZE), 0) if self.is_prompt else (CONTEXT, CONTEXT - 1)
        head_bytes = LATENT_WIDTH * (NON_ROTARY_WIDTH + VALUE_WIDTH)
        head_bytes += 2 * batch * query_count * (QUERY_WIDTH + VALUE_WIDTH)
        call_bytes = head_count * head_bytes + batch * DEFAULT_K * ROW_BYTES
        self.sets = plan_input_sets(call_bytes, call_bytes + batch * context * ROW_BYTES)

        tables = make_page_tables(device, self.sets.size, batch, context // PAGE_SIZE)
        tables += tables[0].numel() * torch.arange(self.sets.size, dtype=torch.int32, device=device)[:, None, None]
        self.inputs = DecodeInputs(ctx, tables, head_count, position, query_count)
        offsets = query_count * torch.arange(batch + 1, dtype=torch.int32, device=device)
        self.batch = winnow.RaggedBatch(offsets, offsets.new_full((batch,), position))
        if self.is_prompt:
            self.indices = sample_prompt_indices(query_count, DEFAULT_K).to(device)
        else:
            self.indices = sample_distinct(device, context, batch, DEFAULT_K).int()

    def make_winnow_call(self) -> Call:
        outputs = self.inputs.q.new_zeros(*self.inputs.q.shape[:-1], VALUE_WIDTH)

        def decode(i: int) -> torch.Tensor:
            self.inputs.run_winnow(i, self.batch, self.indices, outputs[i])
            return outputs[i]

        return decode

    def make_flash_mla_decode(self) -> Call:
        pipeline, indices = self.inputs.make_flash_mla_decode(), self.inputs.convert_to_physical(self.indices)
        return lambda i: pipeline(i, indices[i])

    def make_flash_mla_prefill(self, load_fork: Callable[[], FlashMla], tile_heads: int) -> Call:
        """The sequence's rows are converted to bfloat16 in logical order."""
        (_, _, prefill), tables = load_fork(), self.inputs.page_tables
        convert_rows = make_row_converter(tables.shape[2] * PAGE_SIZE, self.inputs.ctx.device)
        pages, lengths = self.inputs.storage[:, 0], (self.indices >= 0).sum(-1).int()

        def attend(i: int, q: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
            rows = convert_rows(pages, tables[i])
            return prefill(q, rows, indices[:, None], MLA_SOFTMAX_SCALE, topk_length=lengths)[0]

        run_pipeline = self.inputs.make_peer_pipeline(attend, tile_heads)
        return lambda i: run_pipeline(i, self.indices)

    def list_peers(self) -> Iterator[Peer]:
        if not self.is_prompt:
            yield Peer(PEER_NAME, "decode", self.make_flash_mla_decode)
            return
        for name, load_fork in FLASH_MLA_FORKS.items():
            yield Peer(PEER_NAME, name, partial(self.make_flash_mla_prefill, load_fork, FLASH_MLA_TILE_HEADS))
        if self.inputs.q.shape[2] in VLLM_UNPADDED_HEAD_COUNTS:
            yield Peer(PEER_NAME, "unpadded", partial(self.make_flash_mla_prefill, load_vllm_flash_mla, 1))

    def make_check(self, set_index: int) -> Check:
        last_indices = self.indices[-1:, : int((self.indices[-1] >= 0).sum())]
        return partial(self.inputs.check_output, set_index, last_indices)


def generate_decode_name(generator: random.Random) -> str:
    return f"decode/b{sample_log_uniform(generator, 1, 128)}_h{generator.choice([16, 32, 64, 128])}"


def generate_prompt_name(generator: random.Random) -> str:
    return f"prompt/t{sample_log_uniform(generator, 256, 8192)}_h{generator.choice([16, 32, 64, 128])}"


DECODE_NAMES = ["decode/b1_h128", "decode/b32_h128", "decode/b1_h16", "decode/b32_h16"]
PROMPT_NAMES = ["prompt/t4096_h128", "prompt/t8192_h128", "prompt/t4096_h16"]
FAMILIES = [
    Family(r"decode/b(?P<batch>\d+)_h(?P<heads>\d+)", DecodeCase, DECODE_NAMES, generate_decode_name),
    Family(r"prompt/t(?P<tokens>\d+)_h(?P<heads>\d+)", DecodeCase, PROMPT_NAMES, generate_prompt_name),
]
