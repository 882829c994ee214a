"""winnow_perf's method, for calls on PyTorch's current CUDA stream."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

MIN_CALL_COUNT = 20
MAX_SET_COUNT = 1280
REPLAY_COUNT = 15
COLD_BYTES = 160e6
MAX_INPUT_BYTES = 20e9
MAX_IDLE_SECONDS = 0.3


class InputSets(NamedTuple):
    """The number of input sets of a case, and whether they are too few to evict each other from L2."""

    size: int
    needs_flush: bool


def plan_input_sets(bytes_per_call: float, bytes_per_set: float, min_size: int = 4) -> InputSets:
    """Returns enough sets for a cold L2. A call accesses `bytes_per_call` of a set that occupies `bytes_per_set`."""
    if bytes_per_call > 100e6:
        return InputSets(min_size, False)
    required = math.ceil(COLD_BYTES / bytes_per_call)
    limit = min(max(int(MAX_INPUT_BYTES / bytes_per_set), min_size), MAX_SET_COUNT)
    return InputSets(min(max(required, MIN_CALL_COUNT), limit), required > limit)


@contextmanager
def capture_graph() -> Iterator[torch.cuda.CUDAGraph]:
    """Captures the current stream. Unlike `torch.cuda.graph`, it skips the slow `empty_cache` call."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    graph.capture_begin()
    try:
        yield graph
    finally:
        graph.capture_end()


def run_in_graph(call: Callable[[], object]) -> object:
    """Captures `call`, replays it once, and returns its result."""
    with capture_graph() as graph:
        result = call()
    graph.replay()
    torch.cuda.synchronize()
    return result


def median_us(
    call: Callable[[int], object],
    sets: int,
    reset: Callable[[], None] = lambda: None,
    flush: bool = False,
    replay_count: int = REPLAY_COUNT,
    limit_us: float = math.inf,
) -> float:
    """Returns the median time of `call(set_index)`. `reset` and the L2 flush run untimed before each replay.

    It stops early if no replay has taken less than `limit_us` a call, once two have run.
    """
    call_count = max(sets, MIN_CALL_COUNT)
    flush_buffer = torch.zeros(int(COLD_BYTES / 4) if flush else 0, device="cuda")
    call(0)
    with capture_graph() as graph:
        for i in range(call_count):
            call(i % sets)
    replay_ms = []
    for _ in range(1 + replay_count):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        reset()
        if flush:
            flush_buffer.sum()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        replay_ms.append(start.elapsed_time(stop))
        if len(replay_ms) > 1 and 1e3 * min(replay_ms) / call_count > limit_us:
            break
    # Sustained load lowers the GPU's clock. Idle time keeps that from slowing the next measurement.
    time.sleep(min(sum(replay_ms) / 1e3, MAX_IDLE_SECONDS))
    return 1e3 * statistics.median(replay_ms[1:]) / call_count  # The first replay uploads the graph.
