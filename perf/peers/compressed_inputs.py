"""DeepSeek-V4's `fp8_ue8m0` pages and its rotation, for the compressed/ and compress/ cases."""

import torch
import winnow
from case_family import make_fp8_normal, round_up

WIDTH, ROTARY_WIDTH = 512, 64
CODE_COUNT = WIDTH - ROTARY_WIDTH
BLOCK_WIDTH = 64
DATA_BYTES, SCALE_BYTES = CODE_COUNT + 2 * ROTARY_WIDTH, 8
ROW_BYTES = DATA_BYTES + SCALE_BYTES
PAGE_SIZE = 64
PAGE_BYTES = round_up(PAGE_SIZE * ROW_BYTES, DATA_BYTES)
RATIO = 4
EPSILON = 1e-6


class BlockPages:
    """`[sets, pages]` pages in the engines' layout: the data of every row, and then their scales."""

    def __init__(self, device: str, set_count: int, page_count: int) -> None:
        pages = torch.zeros(set_count, page_count, PAGE_BYTES, dtype=torch.uint8, device=device)
        data, scales, _ = pages.split(
            [PAGE_SIZE * DATA_BYTES, PAGE_SIZE * SCALE_BYTES, PAGE_BYTES - PAGE_SIZE * ROW_BYTES], -1
        )
        self.data, self.scales = data.unflatten(-1, (PAGE_SIZE, -1)), scales.unflatten(-1, (PAGE_SIZE, -1))
        self.peer_view = pages[..., : PAGE_SIZE * ROW_BYTES].unflatten(-1, (PAGE_SIZE, -1))
        """The shape that the peers take, although a row's bytes are not adjacent."""

    def fill_random(self) -> None:
        """Gives values with a standard deviation near 1."""
        device = str(self.data.device)
        for data in self.data:
            data[..., :CODE_COUNT] = make_fp8_normal(device, 100, *data.shape[:-1], CODE_COUNT).view(torch.uint8)
            data[..., CODE_COUNT:].view(torch.bfloat16).normal_()
        self.scales[..., : CODE_COUNT // BLOCK_WIDTH].random_(119, 122)

    def make_cache(self, set_index: int, page_table: torch.Tensor) -> winnow.PagedCache:
        return winnow.PagedCache(
            self.data[set_index].unsqueeze(1),
            page_table,
            format=winnow.CacheFormat.fp8_ue8m0,
            latent_width=CODE_COUNT,
            scales=self.scales[set_index].unsqueeze(1),
        )

    def read_rows(self, set_index: int, slots: torch.Tensor) -> torch.Tensor:
        """Returns the float rows at the physical indices `slots`."""
        index = (set_index, slots // PAGE_SIZE, slots % PAGE_SIZE)
        codes, rotary = self.data[index].split([CODE_COUNT, 2 * ROTARY_WIDTH], -1)
        scales = (self.scales[index][..., : CODE_COUNT // BLOCK_WIDTH].float() - 127).exp2()
        values = codes.view(torch.float8_e4m3fn).float() * scales.repeat_interleave(BLOCK_WIDTH, -1)
        return torch.cat([values, rotary.view(torch.bfloat16).float()], -1)


class Rotation:
    """Random angles for each position, in Winnow's table and in vLLM's."""

    def __init__(self, device: str, position_count: int) -> None:
        angles = 2 * torch.pi * torch.rand(position_count, ROTARY_WIDTH // 2, device=device)
        self.factors = torch.polar(torch.ones_like(angles), angles)
        self.freqs_cis = torch.view_as_real(self.factors).flatten(1)
        self.cos_sin_cache = torch.cat([self.factors.real, self.factors.imag], -1)

    def rotate(self, rows: torch.Tensor, position: int, is_inverse: bool = False) -> torch.Tensor:
        factors = self.factors[position].conj() if is_inverse else self.factors[position]
        pairs = torch.view_as_complex(rows[..., CODE_COUNT:].unflatten(-1, (-1, 2))) * factors
        return torch.cat([rows[..., :CODE_COUNT], torch.view_as_real(pairs).flatten(-2)], -1)


def normalize(rows: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(rows.float(), (WIDTH,), eps=EPSILON)


def find_slots(page_tables: torch.Tensor, positions: torch.Tensor, page_size: int = PAGE_SIZE) -> torch.Tensor:
    """Converts `positions [..., N]` to physical indices by `page_tables [..., pages]`."""
    return page_tables.gather(-1, positions.long() // page_size) * page_size + positions % page_size
