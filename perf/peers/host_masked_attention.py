"""Times masked_attention beside PyTorch's scaled_dot_product_attention, given the same causal mask tensor.

Both run on the CPU, in one process and at equal threads. PyTorch gets float32 inputs, and Winnow bfloat16 ones. The
mask is float32, and Winnow maps it inside the timed call. Run it with the module on PYTHONPATH; OMP_NUM_THREADS sets
the threads.
"""

import argparse

import torch
import winnow
from host_timing import median_ms, start_at_equal_threads
from torch.nn.functional import scaled_dot_product_attention


def compare(ctx: winnow.Context, heads: int, tokens: int, width: int) -> str:
    narrow = [torch.randn(1, heads, tokens, width).bfloat16() for _ in "qkv"]
    q, k, v = (x.float() for x in narrow)
    mask = torch.full((1, 1, tokens, tokens), -torch.inf).triu(1)
    own_q, own_k, own_v = (x.transpose(1, 2) for x in narrow)
    output = torch.empty_like(own_q)

    ours = median_ms(lambda: winnow.masked_attention(ctx, own_q, own_k, own_v, winnow.MaterializedMask(mask), output))
    ctx.check()
    theirs = median_ms(lambda: scaled_dot_product_attention(q, k, v, mask))
    expected = scaled_dot_product_attention(q, k, v, mask)
    assert (output.transpose(1, 2) - expected).norm() <= 5e-3 * expected.norm()
    return f"| {tokens} | {width} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", type=int, default=16)
    parser.add_argument("--tokens", type=int, nargs="+", default=[512, 2048])
    parser.add_argument("--width", type=int, nargs="+", default=[64, 128])
    args = parser.parse_args()

    ctx = start_at_equal_threads()
    print("| Tokens | D | Winnow, ms | PyTorch, ms | Speed-up |\n|--:|--:|--:|--:|--:|")
    for tokens in args.tokens:
        for width in args.width:
            print(compare(ctx, args.heads, tokens, width), flush=True)


if __name__ == "__main__":
    main()
