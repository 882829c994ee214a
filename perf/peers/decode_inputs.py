"""The inputs of `mla_decode` at DeepSeek-V3.2 sizes, with their reference output and FlashMLA's pipeline on them."""

from collections.abc import Callable

import torch
import winnow
from attention_inputs import (
    BLOCK_SIZE,
    LATENT_WIDTH,
    MLA_SOFTMAX_SCALE,
    NON_ROTARY_WIDTH,
    QUERY_WIDTH,
    ROTARY_WIDTH,
    ROW_WIDTH,
    check_attention,
    compute_attention,
    decode_scaled_rows,
    encode_scaled_rows,
)
from case_family import make_fp8_normal, round_up
from indexer_inputs import PAGE_SIZE
from mla_peers import FLASH_MLA_TILE_HEADS, load_sglang_flash_mla, make_flash_mla_decoder

VALUE_WIDTH = 128


class BlockScaledWeights:
    """Random FP8 weights `[sets, heads, outputs, inputs]`, scaled so that projections keep unit variance."""

    def __init__(self, device: str, set_count: int, head_count: int, output_count: int, input_count: int) -> None:
        self.codes = make_fp8_normal(device, 64, set_count, head_count, output_count, input_count)
        block_counts = output_count // BLOCK_SIZE, input_count // BLOCK_SIZE
        self.scales = torch.empty(set_count, head_count, *block_counts, device=device).uniform_(0.75, 1.25)
        self.scales /= 64 * input_count**0.5

    def get_winnow_weights(self, set_index: int) -> winnow.BlockScaledWeights:
        return winnow.BlockScaledWeights(self.codes[set_index], self.scales[set_index])

    def dequantize(self, set_index: int) -> torch.Tensor:
        scales = self.scales[set_index].repeat_interleave(BLOCK_SIZE, 1).repeat_interleave(BLOCK_SIZE, 2)
        return scales * self.codes[set_index].float()


class DecodeInputs:
    """`query_count` new tokens from `position` on in each sequence of `page_tables [sets, batch, pages]`.

    The cache's format is `fp8_scaled`.
    """

    def __init__(
        self, ctx: winnow.Context, page_tables: torch.Tensor, head_count: int, position: int, query_count: int = 1
    ) -> None:
        self.ctx, self.page_tables = ctx, page_tables
        set_count, batch, page_count = page_tables.shape
        device, context = ctx.device, page_count * PAGE_SIZE
        self.positions = torch.arange(position, position + query_count, device=device).repeat(batch)
        self.owners = torch.arange(batch, device=device).repeat_interleave(query_count)
        token_count = batch * query_count
        pages = encode_scaled_rows(torch.randn(page_count, 1, PAGE_SIZE, ROW_WIDTH, device=device))
        self.storage = pages.repeat(set_count * batch, 1, 1, 1)
        self.q = torch.randn(set_count, token_count, head_count, QUERY_WIDTH, dtype=torch.bfloat16, device=device)
        self.kv = torch.randn(set_count, token_count, ROW_WIDTH, dtype=torch.bfloat16, device=device)
        self.gamma = torch.empty(LATENT_WIDTH, dtype=torch.bfloat16, device=device).normal_(1, 0.1)
        self.w_uk = BlockScaledWeights(device, set_count, head_count, LATENT_WIDTH, NON_ROTARY_WIDTH)
        self.w_uv = BlockScaledWeights(device, set_count, head_count, VALUE_WIDTH, LATENT_WIDTH)
        frequencies = 1e4 ** (-torch.arange(0, ROTARY_WIDTH, 2, device=device) / ROTARY_WIDTH)
        angles = torch.arange(context, device=device)[:, None] * frequencies
        self.freqs_cis = torch.stack([angles.cos(), angles.sin()], dim=-1).flatten(1)

    def run_winnow(self, i: int, batch: winnow.RaggedBatch, indices: torch.Tensor, output: torch.Tensor) -> None:
        weights = self.w_uk.get_winnow_weights(i), self.w_uv.get_winnow_weights(i)
        layer = winnow.MlaLayer(self.freqs_cis, self.gamma, *weights)
        cache = winnow.PagedCache(self.storage, self.page_tables[i])
        winnow.mla_decode(self.ctx, self.q[i], self.kv[i], layer, batch, cache, winnow.SparseIndices(indices), output)

    def rotate(self, values: torch.Tensor) -> torch.Tensor:
        """Returns the last `ROTARY_WIDTH` columns of `values [..., tokens, heads, width]`, rotated by position."""
        pairs = torch.view_as_complex(values[..., -ROTARY_WIDTH:].float().unflatten(-1, (-1, 2)))
        rotations = torch.view_as_complex(self.freqs_cis[self.positions, None].unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * rotations).flatten(-2)

    def convert_to_physical(self, indices: torch.Tensor) -> torch.Tensor:
        """Converts positions `[tokens, k]` that are not negative to physical indices `[sets, tokens, k]`."""
        return self.page_tables[:, self.owners[:, None], indices // PAGE_SIZE] * PAGE_SIZE + indices % PAGE_SIZE

    def check_output(self, set_index: int, indices: torch.Tensor, output: torch.Tensor) -> None:
        """Checks the last token's `output`, given its logical `indices` and the cache's present contents."""
        pages = self.page_tables[set_index, -1, indices[-1] // PAGE_SIZE]
        rows = decode_scaled_rows(self.storage[pages, 0, indices[-1] % PAGE_SIZE])
        q = self.q[set_index, -1].float()
        absorbed = torch.einsum("hcd,hd->hc", self.w_uk.dequantize(set_index), q[:, :NON_ROTARY_WIDTH])
        queries = torch.cat([absorbed, self.rotate(self.q[set_index])[-1]], -1)
        attention = compute_attention(queries, rows, rows[:, :LATENT_WIDTH], MLA_SOFTMAX_SCALE)
        check_attention(output[-1:], torch.einsum("hvc,hc->hv", self.w_uv.dequantize(set_index), attention)[None])

    def make_peer_pipeline(
        self, attend: Callable[[int, torch.Tensor, torch.Tensor], torch.Tensor], tile_heads: int = FLASH_MLA_TILE_HEADS
    ) -> Callable[[int, torch.Tensor], torch.Tensor]:
        """Returns a call on a set and indices: the cache write, and `attend(set, q, indices)` between bfloat16 GEMMs.

        The norm, the rotations and the padding to a multiple of `tile_heads` are not part of the call.
        """
        import vllm._C_stable_libtorch  # noqa: F401 (registers torch.ops._C_cache_ops)

        set_count, token_count, head_count, _ = self.q.shape
        w_uk = [self.w_uk.dequantize(i).bfloat16().mT for i in range(set_count)]
        w_uv = [self.w_uv.dequantize(i).bfloat16().mT for i in range(set_count)]
        latent = torch.rms_norm(self.kv[..., :LATENT_WIDTH], [LATENT_WIDTH], self.gamma, 1e-6)
        rotary = self.rotate(self.kv[:, :, None])[:, :, 0].bfloat16()
        slots = self.convert_to_physical(self.positions[:, None])[..., 0].long().contiguous()
        padded_q = self.q.new_zeros(set_count, token_count, round_up(head_count, tile_heads), ROW_WIDTH)
        padded_q[:, :, :head_count, LATENT_WIDTH:] = self.rotate(self.q)
        pages, unit_scale = self.storage[:, 0], torch.ones(1, device=self.ctx.device)

        def run_pipeline(i: int, indices: torch.Tensor) -> torch.Tensor:
            torch.ops._C_cache_ops.concat_and_cache_mla(latent[i], rotary[i], pages, slots[i], "fp8_ds_mla", unit_scale)
            absorbed = padded_q[i, :, :head_count, :LATENT_WIDTH].transpose(0, 1)
            torch.bmm(self.q[i, ..., :NON_ROTARY_WIDTH].transpose(0, 1), w_uk[i], out=absorbed)
            attention = attend(i, padded_q[i], indices)
            return torch.bmm(attention[:, :head_count].transpose(0, 1), w_uv[i]).transpose(0, 1)

        return run_pipeline

    def make_flash_mla_decode(self) -> Callable[[int, torch.Tensor], torch.Tensor]:
        """Returns that pipeline around the FP8 decoding kernel, which takes physical indices."""
        decode, pages = make_flash_mla_decoder(load_sglang_flash_mla), self.storage[:, 0]
        return self.make_peer_pipeline(lambda _, q, indices: decode(q[:, None], pages, indices[:, None]))
