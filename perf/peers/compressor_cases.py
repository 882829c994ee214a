"""compress/bB_sS: `compress_tokens` with r = 4 and overlap, beside the Triton kernels of vLLM's V4 compressor.

A call of up to 8 tokens follows 7 earlier ones, so that its first completes a row. A longer call starts its sequence.
"""

import random
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import torch
import winnow
from attention_inputs import check_attention, make_page_tables
from case_family import Call, Case, Check, Family, Fields, Peer, sample_log_uniform
from compressed_inputs import (
    BLOCK_WIDTH,
    DATA_BYTES,
    EPSILON,
    PAGE_SIZE,
    RATIO,
    ROTARY_WIDTH,
    SCALE_BYTES,
    WIDTH,
    BlockPages,
    Rotation,
    find_slots,
    normalize,
)
from graph_timing import plan_input_sets

STATE_SLOTS = 16
VLLM_STATE_PAGE_SIZE = 4
MAX_QUANTIZATION_ERROR = 4e-2


class CompressorCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx, device = ctx, ctx.device
        self.batch_size, new_count = int(fields["batch"]), int(fields["tokens"])
        self.cached = 0 if new_count > 2 * RATIO else 2 * RATIO - 1
        self.length = self.cached + new_count
        call_bytes = 8 * WIDTH * self.batch_size * (new_count + 2 * self.cached)
        self.sets = plan_input_sets(call_bytes, 4 * call_bytes)
        page_count = self.length // RATIO // PAGE_SIZE + 1
        self.pages = BlockPages(device, self.sets.size, self.batch_size * page_count)
        self.page_table = make_page_tables(device, 1, self.batch_size, page_count)[0]
        shape = (self.sets.size, self.batch_size, self.length, 4 * WIDTH)
        self.tokens = torch.randn(shape, dtype=torch.bfloat16, device=device)
        """Each token's values and then its gates."""
        self.position_bias = torch.randn(RATIO, 2 * WIDTH, device=device)
        self.gamma = 1 + torch.rand(WIDTH, device=device)
        self.rotation = Rotation(device, self.length)

    def get_inputs(self, first: int, end: int) -> tuple[torch.Tensor, ...]:
        """Returns the values and the gates of positions `first` to `end` - 1, each `[sets, T, 2 D]`."""
        return self.tokens[:, :, first:end].flatten(1, 2).contiguous().chunk(2, -1)

    def prepare_call(self, make_call: Callable[[int, int], Call]) -> Call:
        """Fills each set's state with the earlier tokens. `make_call` takes a range of positions."""
        if self.cached > 0:
            add_earlier_tokens = make_call(0, self.cached)
            for i in range(self.sets.size):
                add_earlier_tokens(i)
        return make_call(self.cached, self.length)

    def make_winnow_call(self) -> Call:
        device = self.ctx.device
        state = torch.zeros(self.sets.size, self.batch_size, STATE_SLOTS, 4 * WIDTH, device=device)
        compressor = winnow.Compressor(
            RATIO,
            overlap=True,
            position_bias=self.position_bias,
            gamma=self.gamma,
            epsilon=EPSILON,
            freqs_cis=self.rotation.freqs_cis,
        )

        def make_call(first: int, end: int) -> Call:
            values, gates = self.get_inputs(first, end)
            offsets = (end - first) * torch.arange(self.batch_size + 1, dtype=torch.int32, device=device)
            batch = winnow.RaggedBatch(offsets, torch.full_like(offsets[1:], first))
            return lambda i: winnow.compress_tokens(
                self.ctx, values[i], gates[i], compressor, batch, state[i], self.pages.make_cache(i, self.page_table)
            )

        return self.prepare_call(make_call)

    def list_peers(self) -> Iterator[Peer]:
        yield Peer("vLLM's V4 compressor", "Triton", self.make_vllm_call)

    def make_vllm_call(self) -> Call:
        from vllm.models.deepseek_v4.common.ops.fused_compress_quant_cache import compress_norm_rope_store_triton
        from vllm.models.deepseek_v4.common.ops.save_partial_states import _SAVE_PARTIAL_STATES_KERNEL

        device, page_count = self.ctx.device, self.length // VLLM_STATE_PAGE_SIZE + 1
        state = torch.zeros(
            self.sets.size, self.batch_size * page_count, VLLM_STATE_PAGE_SIZE, 4 * WIDTH, device=device
        )
        state_table = make_page_tables(device, 1, self.batch_size, page_count)[0]

        def make_call(first: int, end: int) -> Call:
            values, gates = self.get_inputs(first, end)
            positions = torch.arange(first, end, device=device).repeat(self.batch_size, 1)
            row_slots = find_slots(self.page_table, positions // RATIO).flatten()
            sequences = torch.arange(self.batch_size, dtype=torch.int32, device=device).repeat_interleave(end - first)
            common = {
                "positions": positions.flatten(),
                "slot_mapping": find_slots(state_table, positions, VLLM_STATE_PAGE_SIZE).flatten(),
                "block_size": VLLM_STATE_PAGE_SIZE,
                "state_width": 2 * WIDTH,
                "compress_ratio": RATIO,
                "pdl_kwargs": {"launch_pdl": False},
            }

            def compress(i: int) -> None:
                _SAVE_PARTIAL_STATES_KERNEL(values[i], gates[i], self.position_bias, state_cache=state[i], **common)
                compress_norm_rope_store_triton(
                    state[i],
                    len(sequences),
                    sequences,
                    block_table=state_table,
                    cos_sin_cache=self.rotation.cos_sin_cache,
                    kv_cache=self.pages.peer_view[i],
                    k_cache_metadata=SimpleNamespace(slot_mapping=row_slots),
                    head_dim=WIDTH,
                    rope_head_dim=ROTARY_WIDTH,
                    overlap=True,
                    use_fp4_cache=False,
                    rms_norm_weight=self.gamma,
                    rms_norm_eps=EPSILON,
                    quant_block=BLOCK_WIDTH,
                    token_stride=DATA_BYTES,
                    scale_dim=SCALE_BYTES,
                    **common,
                )

            return compress

        return self.prepare_call(make_call)

    def make_check(self, set_index: int) -> Check:
        """Checks each sequence's last row, which it first clears."""
        row = self.length // RATIO - 1
        tokens = self.tokens[set_index, :, (row - 1) * RATIO : (row + 1) * RATIO].float()
        values, gates = tokens.chunk(2, -1)
        values, gates = (
            torch.cat([part[:, :RATIO, :WIDTH], part[:, RATIO:, WIDTH:]], 1)
            for part in (values, gates + self.position_bias.repeat(2, 1))
        )
        expected = self.rotation.rotate(normalize((gates.softmax(1) * values).sum(1)) * self.gamma, row * RATIO)
        slots = self.page_table[:, row // PAGE_SIZE] * PAGE_SIZE + row % PAGE_SIZE
        self.pages.data[set_index] = 0
        return lambda _: check_attention(self.pages.read_rows(set_index, slots), expected, MAX_QUANTIZATION_ERROR)


def generate_name(generator: random.Random) -> str:
    if generator.random() < 0.5:
        return f"compress/b1_s{sample_log_uniform(generator, 256, 8192)}"
    return f"compress/b{sample_log_uniform(generator, 1, 128)}_s{generator.choice([1, 2, 4])}"


PATTERN = r"compress/b(?P<batch>\d+)_s(?P<tokens>\d+)"
FAMILIES = [Family(PATTERN, CompressorCase, ["compress/b32_s1", "compress/b1_s4096"], generate_name)]
