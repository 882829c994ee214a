"""Answers a prompt with SmolLM2, whose cache, key selection, attention and sampling run on Winnow."""

import argparse
from collections.abc import Iterator
from typing import Any

import torch
import winnow
from sparse_model import MODEL_NAME, SparseModel, load_model
from transformers import AutoTokenizer, TextStreamer


def generate_tokens(
    sparse_model: SparseModel, prompt: list[int], count: int, repetition: float = 1.0, **filters: Any
) -> Iterator[int]:
    """Yields `count` new tokens. `filters` are `temperature`, `top_k`, `top_p` and `min_p`."""
    ctx, device = sparse_model.ctx, sparse_model.model.device
    history = winnow.make_frequency_data([prompt], spare=count)
    data = torch.tensor(history.data, dtype=torch.int32, device=device).view(-1, 2)
    table = winnow.FrequencyTable(data, torch.tensor(history.offsets, device=device))
    settings = winnow.SamplingSettings(penalties=winnow.Penalties(table, repetition=repetition), **filters)

    tokens = torch.tensor(prompt, device=device)
    for _ in range(count):
        logits = sparse_model.compute_logits(tokens)[-1:]
        tokens = tokens.new_empty(1)
        winnow.sample_from_logits(ctx, logits, settings, tokens, update_frequencies=True)
        ctx.check()
        yield int(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Explain how a lighthouse works.", help="the user's message")
    parser.add_argument("--model", default=MODEL_NAME, help="a name on the Hugging Face hub, or a local directory")
    parser.add_argument("--device", default=winnow.devices[-1], help="cpu, cuda or cuda:N")
    parser.add_argument("--tokens", type=int, default=200, help="the maximum number of new tokens")
    parser.add_argument("--keys", type=int, default=128, help="the number of keys that a token attends to")
    parser.add_argument("--cache", default="fp8_scaled", choices=["fp8_scaled", "bf16"], help="the cache format")
    parser.add_argument("--temperature", type=float, default=0.6, help="0 is greedy")
    parser.add_argument("--top-k", type=int, default=50, help="0 keeps all tokens")
    parser.add_argument("--top-p", type=float, default=0.9, help="a fraction of the top-k mass")
    parser.add_argument("--repetition", type=float, default=1.1, help="the repetition penalty; 1 is none")
    parser.add_argument("--seed", type=int, default=0, help="the sampler's seed")
    args = parser.parse_args()

    ctx = winnow.Context(args.device, seed=args.seed)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    messages = [{"role": "user", "content": args.prompt}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    model = load_model(args.model, ctx.device)
    sparse_model = SparseModel(ctx, model, len(prompt) + args.tokens, args.keys, winnow.CacheFormat[args.cache])
    print(f"[{ctx.device}, {sparse_model.path.name} path, {args.cache} cache, {sparse_model.selected_count} keys]")

    streamer = TextStreamer(tokenizer)
    filters = {"temperature": args.temperature, "top_k": args.top_k, "top_p": args.top_p}
    for token in generate_tokens(sparse_model, prompt, args.tokens, args.repetition, **filters):
        if token == tokenizer.eos_token_id:
            break
        streamer.put(torch.tensor([token]))
    streamer.end()


if __name__ == "__main__":
    main()
