"""The interface between compare.py and the modules that define its cases."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import winnow
from graph_timing import InputSets

Call = Callable[[int], Any]
"""Enqueues one call on the input set with the given index, and returns its output."""

Check = Callable[[Any], None]
"""Raises AssertionError if the output of a `Call` is wrong."""

Fields = dict[str, str]
"""The named groups of a family's pattern that a case's name matched."""

LENGTH_MODIFIERS = r"(?:\+(?P<distribution>ragged|skewed))?(?:\+width(?P<width>\d+))?"


@dataclass(frozen=True)
class Peer:
    """One way to run a case. The results have one row for each `name`, with the time of its fastest `variant`."""

    name: str
    variant: str
    make_call: Callable[[], Call]
    """Imports the peer and does its untimed work, such as format conversion and planning."""
    is_bit_exact: bool = False
    """Whether its output must equal Winnow's."""


class Case(ABC):
    """The inputs of one case, and the calls that are timed on them."""

    sets: InputSets

    @abstractmethod
    def make_winnow_call(self) -> Call: ...

    @abstractmethod
    def list_peers(self) -> Iterator[Peer]: ...

    @abstractmethod
    def make_check(self, set_index: int) -> Check:
        """Returns the check for the next call on that set, by Winnow or a peer, against a PyTorch reference."""

    def reset(self) -> None:  # noqa: B027 (most cases have no state)
        """Restores the state that the calls advance."""


@dataclass(frozen=True)
class Family:
    """Cases that differ only in size."""

    pattern: str
    """A regular expression for whole names."""
    make_case: Callable[[winnow.Context, Fields], Case]
    default_names: list[str]
    generate_name: Callable[[random.Random], str]


def expect(condition: bool | torch.Tensor, message: str) -> None:
    """Raises AssertionError unless all elements of `condition` are true."""
    if not torch.as_tensor(condition).all():
        raise AssertionError(message)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def sample_log_uniform(generator: random.Random, low: int, high: int) -> int:
    return round(math.exp(generator.uniform(math.log(low), math.log(high))))


def sample_length_modifiers(generator: random.Random) -> str:
    return generator.choice(["", "", "+ragged", "+ragged+width262144"])


def make_lengths(fields: Fields, count: int, max_length: int, min_length: int = 1) -> list[int]:
    """Returns `count` lengths, of which the first is `max_length`.

    The others are uniformly random with +ragged, `max_length / 64` with +skewed, and otherwise `max_length` too.
    """
    generator = random.Random(0)
    short_length = max(max_length // 64, min_length)
    low, high = {
        "uniform": (max_length, max_length),
        "ragged": (min_length, max_length),
        "skewed": (short_length, short_length),
    }[fields.get("distribution", "uniform")]
    return [max_length] + [generator.randint(low, high) for _ in range(count - 1)]


def get_width(fields: Fields, max_length: int) -> int:
    """Returns the number of positions in a row of scores or of the page table: W with +widthW, else `max_length`."""
    width = int(fields.get("width", max_length))
    if width < max_length:
        raise ValueError(f"width {width} is less than the maximum length {max_length}")
    return width


def make_index_output(device: str, *shape: int) -> torch.Tensor:
    """Returns an int32 tensor filled with a value that fails every check."""
    return torch.full(shape, -7, dtype=torch.int32, device=device)


def make_fp8_normal(device: str, deviation: float, *shape: int) -> torch.Tensor:
    values = torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(std=deviation)
    return values.clamp_(-448, 448).to(torch.float8_e4m3fn)
