"""sample/vV_kK_bB from probabilities, and logits/vV_kK_bB from bfloat16 logits. `top_p` in place of `kK` has no k."""

import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
import winnow
from case_family import Call, Case, Check, Family, Fields, Peer, expect, make_index_output, sample_log_uniform
from graph_timing import MIN_CALL_COUNT, InputSets, plan_input_sets
from penalty_cases import FREE_ENTRY_COUNT, VOCABULARY_SIZES, FrequencyTables
from sampling_peers import (
    SEED,
    TEMPERATURE,
    TOP_P,
    Sampler,
    SamplingProblem,
    list_logits_samplers,
    make_cake_from_probs,
    make_flashinfer_from_probs,
)

ENTRY_COUNT = 1024
MIN_LOGITS_SET_COUNT = MIN_CALL_COUNT // FREE_ENTRY_COUNT
"""With this many sets, the tokens that one replay adds fit in the tables' free entries."""


def check_tokens(probs: torch.Tensor, k: int, tokens: torch.Tensor) -> None:
    """Checks that each row's token passes the top-k and top-p filters, up to rounding errors and ties."""
    expect((tokens >= 0) & (tokens < probs.shape[1]), "a token is outside the vocabulary")
    is_larger = probs > (1 + 1e-4) * probs.gather(1, tokens.long()[:, None])
    candidates = probs.topk(k).values if 0 < k < probs.shape[1] else probs
    expect(is_larger.sum(1) < candidates.shape[1], f"a token is not among the top {k}")
    expect((probs * is_larger).sum(1) <= (TOP_P + 1e-3) * candidates.sum(1), "a token is outside the top-p nucleus")


def parse_problem(ctx: winnow.Context, fields: Fields) -> SamplingProblem:
    return SamplingProblem(ctx.device, int(fields["vocab"]), int(fields.get("k", 0)), int(fields["batch"]))


class ProbabilitiesCase(Case):
    def __init__(self, ctx: winnow.Context, fields: Fields) -> None:
        self.ctx = ctx
        self.problem = problem = parse_problem(ctx, fields)
        set_bytes = 4 * problem.batch * problem.vocab
        self.sets = plan_input_sets(set_bytes, set_bytes)
        logits = torch.empty(self.sets.size, problem.batch, problem.vocab, device=ctx.device).normal_(std=3)
        self.probs = logits.softmax(-1)

    def make_winnow_call(self) -> Call:
        tokens = make_index_output(self.ctx.device, self.sets.size, self.problem.batch)

        def sample(i: int) -> torch.Tensor:
            winnow.top_k_top_p_sampling_from_probs(
                self.ctx, self.probs[i], self.problem.k, TOP_P, tokens[i], random=winnow.Philox(SEED, i)
            )
            return tokens[i]

        return sample

    def make_peer_call(self, make_sampler: Callable[[SamplingProblem], Sampler]) -> Call:
        sample = make_sampler(self.problem)
        return lambda i: sample(self.probs[i], i)

    def list_peers(self) -> Iterator[Peer]:
        has_kernel = self.problem.has_cake_kernel
        make_call = partial(self.make_peer_call, make_cake_from_probs)
        yield Peer("cake_sampling", "pipeline" if has_kernel else "fallback", make_call, is_bit_exact=has_kernel)
        for deterministic in (False, True):
            make_sampler = partial(make_flashinfer_from_probs, deterministic=deterministic)
            yield Peer("FlashInfer", f"{deterministic=}", partial(self.make_peer_call, make_sampler))

    def make_check(self, set_index: int) -> Check:
        return partial(check_tokens, self.probs[set_index], self.problem.k)


class LogitsCase(Case):
    """Winnow's call also updates the frequency table. The peers' calls do not."""

    def __init__(self, ctx: winnow.Context, problem: SamplingProblem, sets: InputSets | None = None) -> None:
        self.ctx, self.problem = ctx, problem
        vocab, batch, entry_count = problem.vocab, problem.batch, min(ENTRY_COUNT, problem.vocab)
        call_bytes = batch * (2 * vocab + 8 * entry_count)
        self.sets = sets or plan_input_sets(call_bytes, call_bytes + 4 * batch * vocab, MIN_LOGITS_SET_COUNT)
        self.logits = torch.empty(self.sets.size, batch, vocab, dtype=torch.bfloat16, device=ctx.device).normal_(std=3)
        self.tables = FrequencyTables(ctx.device, self.sets.size, batch, vocab, entry_count)

    def reset(self) -> None:
        self.tables.reset()

    def make_winnow_call(self) -> Call:
        tokens = make_index_output(self.ctx.device, self.sets.size, self.problem.batch)

        def sample(i: int) -> torch.Tensor:
            settings = winnow.SamplingSettings(
                penalties=self.tables.get_winnow_penalties(i),
                temperature=TEMPERATURE,
                top_k=self.problem.k,
                top_p=TOP_P,
            )
            winnow.sample_from_logits(
                self.ctx, self.logits[i], settings, tokens[i], random=winnow.Philox(SEED, i), update_frequencies=True
            )
            return tokens[i]

        return sample

    def make_peer_call(self, make_sampler: Callable[[], Sampler]) -> Call:
        penalize, sample_penalized = self.tables.make_vllm_penalize(), make_sampler()

        def sample(set_index: int) -> torch.Tensor:
            logits = self.logits[set_index].float()  # vLLM's sampler also applies the penalties to a float copy.
            penalize(set_index, logits)
            return sample_penalized(logits, set_index)

        return sample

    def list_peers(self) -> Iterator[Peer]:
        for variant, make_sampler in list_logits_samplers(self.problem):
            make_call = partial(self.make_peer_call, make_sampler)
            yield Peer("vLLM's penalties + the fastest route from logits", variant, make_call)

    def make_check(self, set_index: int) -> Check:
        logits = self.tables.compute_reference(set_index, self.logits[set_index].float())
        return partial(check_tokens, (logits / TEMPERATURE).softmax(-1), self.problem.k)


def generate_name(prefix: str, generator: random.Random) -> str:
    vocab, limit = generator.choice(VOCABULARY_SIZES), generator.choice(["k1", "k20", "k50", "k200", "k1000", "top_p"])
    return f"{prefix}/v{vocab}_{limit}_b{sample_log_uniform(generator, 1, 256)}"


SHAPE_PATTERN = r"v(?P<vocab>\d+)_(?:k(?P<k>\d+)|top_p)_b(?P<batch>\d+)"
COMMON_SHAPES = ["v128256_k50_b1", "v128256_k50_b16", "v128256_k50_b128"]
PROBABILITIES_SHAPES = [*COMMON_SHAPES, "v262144_k1000_b16", "v128256_top_p_b1", "v128256_top_p_b128"]
LOGITS_SHAPES = [*COMMON_SHAPES, "v129280_k1_b32", "v151936_top_p_b1", "v151936_top_p_b48"]
FAMILIES = [
    Family(
        f"sample/{SHAPE_PATTERN}",
        ProbabilitiesCase,
        [f"sample/{shape}" for shape in PROBABILITIES_SHAPES],
        partial(generate_name, "sample"),
    ),
    Family(
        f"logits/{SHAPE_PATTERN}",
        lambda ctx, fields: LogitsCase(ctx, parse_problem(ctx, fields)),
        [f"logits/{shape}" for shape in LOGITS_SHAPES],
        partial(generate_name, "logits"),
    ),
]
