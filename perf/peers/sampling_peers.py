"""The samplers of FlashInfer and vLLM. A `k` of 0 means top-p alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

TOP_P, TEMPERATURE, SEED = 0.9, 0.8, 42

Sampler = Callable[[torch.Tensor, int], torch.Tensor]
"""Takes float rows, which it may overwrite if they are logits, and a Philox offset. Returns a token for each row."""


@dataclass(frozen=True)
class SamplingProblem:
    device: str
    vocab: int
    k: int
    batch: int

    def fill_rows(self, value: float, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.full((self.batch,), value, dtype=dtype, device=self.device)

    def make_request_indices(self) -> torch.Tensor:
        return torch.arange(self.batch, dtype=torch.int32, device=self.device)

    @property
    def has_cake_kernel(self) -> bool:
        """For other `k`, cake_sampling calls FlashInfer's sampler."""
        return 0 < self.k <= 1024 and self.k < self.vocab


def make_cake_from_probs(problem: SamplingProblem) -> Sampler:
    from flashinfer.cake_sampling import top_k_top_p_sampling_from_probs

    k = problem.k or problem.vocab
    return lambda probs, offset: top_k_top_p_sampling_from_probs(
        probs, k, TOP_P, philox_seed=SEED, philox_offset=offset
    )


def make_flashinfer_from_probs(problem: SamplingProblem, deterministic: bool = False) -> Sampler:
    from flashinfer.sampling import top_k_top_p_sampling_from_probs, top_p_sampling_from_probs

    sample = partial(top_k_top_p_sampling_from_probs, top_k=problem.k) if problem.k else top_p_sampling_from_probs
    return lambda probs, offset: sample(probs, top_p=TOP_P, deterministic=deterministic, seed=SEED, offset=offset)


def make_temperature_scaling(problem: SamplingProblem) -> Callable[[torch.Tensor], torch.Tensor]:
    from vllm.v1.worker.gpu.sample.gumbel import apply_temperature

    requests, temperatures = problem.make_request_indices(), problem.fill_rows(TEMPERATURE)

    def scale_in_place(logits: torch.Tensor) -> torch.Tensor:
        apply_temperature(logits, requests, temperatures)
        return logits

    return scale_in_place


def make_vllm_argmax() -> Sampler:
    from vllm.v1.worker.gpu.sample.greedy_argmax import greedy_argmax

    return lambda logits, _: greedy_argmax(logits)


def make_vllm_gumbel(problem: SamplingProblem) -> Sampler:
    from vllm.v1.sample.ops.topk_topp_triton import apply_top_k_top_p_triton
    from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample

    scale = make_temperature_scaling(problem)
    k, p = problem.fill_rows(problem.k, torch.int32) if problem.k else None, problem.fill_rows(TOP_P)
    requests, temperatures = problem.make_request_indices(), problem.fill_rows(TEMPERATURE)
    seeds, positions = SEED + requests.long(), problem.fill_rows(0, torch.int64)

    def sample(logits: torch.Tensor, _: int) -> torch.Tensor:
        masked = apply_top_k_top_p_triton(scale(logits), k, p)
        return gumbel_sample(
            masked, requests, temperatures, seeds, positions, apply_temperature=False, is_drafting=False
        )

    return sample


def make_flashinfer_from_logits(problem: SamplingProblem) -> Sampler:
    from flashinfer.sampling import top_k_top_p_sampling_from_logits

    scale = make_temperature_scaling(problem)
    return lambda logits, offset: top_k_top_p_sampling_from_logits(
        scale(logits), problem.k, TOP_P, seed=SEED, offset=offset
    )


def make_flashinfer_softmax(make_sampler: Callable[[SamplingProblem], Sampler], problem: SamplingProblem) -> Sampler:
    from flashinfer.sampling import softmax

    sample = make_sampler(problem)
    return lambda logits, offset: sample(softmax(logits, TEMPERATURE), offset)


def make_torch_softmax(make_sampler: Callable[[SamplingProblem], Sampler], problem: SamplingProblem) -> Sampler:
    scale, sample = make_temperature_scaling(problem), make_sampler(problem)
    return lambda logits, offset: sample(scale(logits).softmax(-1), offset)


def list_logits_samplers(problem: SamplingProblem) -> Iterator[tuple[str, Callable[[], Sampler]]]:
    """Yields the name and a factory of each route from penalized float logits to tokens, usually the fastest first."""
    if problem.k == 1:
        yield "vLLM argmax", make_vllm_argmax
    name = "cake_sampling" if problem.has_cake_kernel else "FlashInfer"
    make_sampler = make_cake_from_probs if problem.has_cake_kernel else make_flashinfer_from_probs
    yield f"FlashInfer softmax, {name}", partial(make_flashinfer_softmax, make_sampler, problem)
    yield f"PyTorch softmax, {name}", partial(make_torch_softmax, make_sampler, problem)
    if problem.k:
        yield "FlashInfer from logits", partial(make_flashinfer_from_logits, problem)
    yield "vLLM mask, Gumbel", partial(make_vllm_gumbel, problem)
