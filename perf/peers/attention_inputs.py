"""The random inputs and the output check that the attention cases share."""

import torch
from case_family import expect

LATENT_WIDTH, ROTARY_WIDTH = 512, 64
ROW_WIDTH = LATENT_WIDTH + ROTARY_WIDTH
NON_ROTARY_WIDTH = 128
QUERY_WIDTH = NON_ROTARY_WIDTH + ROTARY_WIDTH
MLA_SOFTMAX_SCALE = QUERY_WIDTH**-0.5
BLOCK_SIZE = 128
"""The number of latent values that share a scale in an `fp8_scaled` row."""
SCALE_BYTES = 4 * LATENT_WIDTH // BLOCK_SIZE
ROW_BYTES = LATENT_WIDTH + SCALE_BYTES + 2 * ROTARY_WIDTH
MAX_RELATIVE_ERROR = 2e-2
MAX_FP8_PRODUCT_ERROR = 8e-2


def encode_scaled_rows(rows: torch.Tensor) -> torch.Tensor:
    """Converts float `[..., ROW_WIDTH]` to the bytes of `fp8_scaled` rows."""
    blocks = rows[..., :LATENT_WIDTH].unflatten(-1, (-1, BLOCK_SIZE))
    scales = (blocks.abs().amax(-1) / 448).log2().ceil().exp2()
    codes = (blocks / scales[..., None]).flatten(-2).to(torch.float8_e4m3fn)
    return torch.cat([part.view(torch.uint8) for part in (codes, scales, rows[..., LATENT_WIDTH:].bfloat16())], -1)


def decode_scaled_rows(rows: torch.Tensor) -> torch.Tensor:
    """Converts the bytes of `fp8_scaled` rows to float `[..., ROW_WIDTH]`."""
    codes, scales, rotary = rows.split([LATENT_WIDTH, SCALE_BYTES, 2 * ROTARY_WIDTH], -1)
    latent = codes.view(torch.float8_e4m3fn).float() * scales.view(torch.float32).repeat_interleave(BLOCK_SIZE, -1)
    return torch.cat([latent, rotary.view(torch.bfloat16).float()], -1)


def make_page_tables(device: str, set_count: int, batch: int, page_count: int) -> torch.Tensor:
    """Returns int32 `[sets, batch, pages]`. Each set is a random permutation of its own `batch * page_count` pages."""
    return torch.rand(set_count, batch * page_count, device=device).argsort().int().view(set_count, batch, page_count)


def sample_distinct(device: str, limit: int, *shape: int) -> torch.Tensor:
    """Returns rows of `shape[-1]` distinct integers below `limit`, in random order."""
    return torch.rand(*shape[:-1], limit, device=device).topk(shape[-1]).indices


def sample_correlated(device: str, limit: int, sequence_count: int, query_count: int, k: int) -> torch.Tensor:
    """Returns `[sequences, queries, k]` distinct ascending integers below `limit`.

    Each query replaces a random quarter of its predecessor's integers with others.
    """
    permutation = sample_distinct(device, limit, sequence_count, limit)  # The first k entries are selected.
    removed = sample_distinct(device, k, query_count, sequence_count, k // 4)
    added = k + sample_distinct(device, limit - k, query_count, sequence_count, k // 4)
    selections = []
    for source, destination in zip(torch.cat([removed, added], -1), torch.cat([added, removed], -1), strict=True):
        permutation.scatter_(1, destination, permutation.gather(1, source))
        selections.append(permutation[:, :k].clone())
    return torch.stack(selections, 1).sort().values


def list_checked_rows(row_count: int) -> list[int]:
    return sorted({0, row_count // 3, row_count // 2, row_count - 1})


def compute_attention(
    q: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, bias: torch.Tensor | float = 0.0
) -> torch.Tensor:
    """The reference, in float."""
    return (scale * q.float() @ keys.float().mT + bias).softmax(-1) @ values.float()


def check_attention(output: torch.Tensor, expected: torch.Tensor, max_error: float = MAX_RELATIVE_ERROR) -> None:
    """Checks the relative L2 error of each slice along the first dimension."""
    expect(expected.isfinite(), "the reference output is not finite")
    expect(output.shape == expected.shape, f"the output's sample has shape {output.shape}, not {expected.shape}")
    error = ((output - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)).max()
    expect(error <= max_error, f"the attention output has a relative L2 error of {error:.2g}")
