"""The shapes that sweep.py times. A key is the usual case that the shapes after it are nearest to.

A shape takes the place of the last part of that case's name, or follows the name if it starts with _ or +.
One that ends in * is about ten times the size, and is also checked for growth.
"""

GPU = {
    "mla/fp8_scaled/b1_s1_h16": "b1_s1_h1_k1 b1_s1_h5 b3_s1_h16_k77 _k20480*",
    "mla/fp8_scaled/b8_s1_h128": "b7_s1_h96 b9_s1_h129 _k2049 +unaligned",
    "mla/fp8_scaled/b32_s1_h16": "b33_s1_h17 b32_s1_h1 +page1 +page48 +unaligned _k32768+skewed",
    "mla/fp8_scaled/b32_s1_h128": "b31_s3_h40 _k100 _ragged _k32768+skewed b320_s1_h128*",
    "mla/fp8_scaled/b128_s1_h16": "b133_s1_h24 b1280_s1_h16_k128 b128_s10_h16*",
    "mla/bf16/prefill_t4096_h64": "prefill_t1001_h40 prefill_t4096_h64_k100 +unaligned prefill_t40960_h64*",
    "decode/b1_h16": "b1_h1_k1 b3_h5 +unaligned",
    "decode/b32_h128": "b33_h40 b32_h128_k100 +page1 +unaligned _k32768+skewed b320_h128*",
    "masked/causal": "_b3_h7_q3001_k3001 _d72 _d80 _d64 _d256 _h28_g4 +unaligned _b16+skewed _b20*",
    "masked/window": "_w1 _w77 _b64_q128_k128 _b1_h1_q7_k7 _b32_g1_q1_k4104_d192 _b32_h32_g8_q1_k32768+skewed",
    "masked/null": "_b32_h32_g8_q1_k32768+skewed _b32_h32_g8_q1_k4096+unaligned _b3_h28_g4_q5_k32771",
    "masked/dense_tensor": "_q2001_k2001",
    "masked/causal_tensor": "_q4001_k4001",
    "tile_map/update_q4096_k4096": "update_q4001_k4001 update_q7_k7 +unaligned update_q4096_k40960*",
    "tile_map/tensor_q4096_k4096": "tensor_q4001_k4001 +unaligned tensor_q4096_k40960*",
    "tile_map/functor_q4096_k4096": "functor_q4001_k4001 functor_q4096_k40960*",
    "sample/v32768_k50_b1": "v7_k3_b1 v1001_k50_b3 v32001_k1_b1",
    "sample/v128256_k50_b1": "v151665_k50_b1 v1282560_k50_b1*",
    "sample/v128256_k50_b16": "v50257_k20_b17 v128256_k50_b67 +unaligned",
    "sample/v128256_k50_b128": "v50257_k50_b133 v1001_k50_b4096 +unaligned v128256_k50_b1280*",
    "sample/v128256_k1000_b16": "v128256_k1025_b16 v50257_k5000_b16",
    "sample/v128256_top_p_b128": "v50257_top_p_b133 v1001_top_p_b128 v1001_top_p_b4096 v128256_top_p_b1280*",
    "logits/v128256_k50_b1": "v7_k3_b1 v50257_k1_b1 v1282560_k50_b1*",
    "logits/v128256_k50_b128": "v50257_k50_b133 v1001_k50_b4096 +unaligned +skewed v128256_k50_b1280*",
    "probs_slab/v128256_k50_b16": "v50257_k77_b17 v7_k3_b1 +unaligned v128256_k50_b160*",
    "logits_slab/v16032_k50_b16": "v6283_k77_b17 +unaligned v16032_k50_b160*",
    "slabs/r8_k50_b16": "r3_k7_b1 r8_k1000_b16 +unaligned r8_k50_b160* r80_k50_b16*",
    "frequency/b128_n1024": "b1_n7 b133_n1001 b4096_n33 b128_n65536+skewed b1280_n1024*",
    "frequency/b128_n16384": "b1_n100000 b1280_n16384*",
    "penalties/v128256_b128_n1024": "v7_b1_n7 v50257_b133_n1001 v32001_b1024_n33 v128256_b128_n65536+skewed "
    "v128256_b1280_n1024*",
    "topk/b1_n32768": "b1_n7_k3 b1_n2049 b1_n327680*",
    "topk/b32_n32768": "b33_n32771_k77 _k20000 _bf16 +unaligned b32_n1048576+skewed b320_n32768*",
    "topk/b128_n131072": "b133_n100003 b8192_n1001_k8 +unaligned b1280_n131072*",
    "select/b1": "b1_c7_h1_k3 b3_c4099 b1_c327680*",
    "select/b32": "b33_c20011_h24 b32_h1 b16_s3 +page1 +page16 +page48 +unaligned b32_c131072+skewed b320*",
    "select/prefill_t2048": "prefill_t1001_c20011_h40 +page16 prefill_t20480*",
    "select_regions/b32_s1": "b1_s1_c77 b33_s1_c50021_g3_h5 _d64 +page8 +unaligned _c1048576+skewed b320_s1*",
    "select_regions/b1_s2048": "b3_s701_c50021_g3_h5 _g1_h16 _d256 b10_s2048*",
    "gather/bf16/seq1": "rows1_n3 rows33_d64 _d256 _unsorted +page1 +page24 +unaligned rows320*",
    "gather/fp8/seq32": "seq7_rows35_n77 _d64 +page4 +unaligned +skewed",
    "region/bf16/seq1": "rows1_h1_n3 rows33_h7 _h40 _d64 _d256 +page4 +page24 +unaligned rows320*",
    "region/fp8/seq32": "seq7_rows35_g3_n77 _h1 _d128 +page1 +unaligned +skewed",
    "append/fp8_scaled/b32_s1": "b1_s1 b4096_s1 +unaligned b320_s1*",
    "append/fp8_scaled/b4_s4096": "b333_s49 +page1 +unaligned b64_s8192+skewed b40_s4096*",
    "read/fp8_scaled/b4_s4096": "b333_s49 +unaligned b40_s4096*",
    "append_kv/fp8/b32_s1": "b1_s1_g1 b4096_s1 _g32_d128 b320_s1*",
    "append_kv/fp8/b4_s4096": "b333_s49 _g1_d64 +page1 +unaligned b64_s8192+skewed b40_s4096*",
    "index_keys/b32_s1": "b1_s1 b4096_s1 b320_s1*",
    "index_keys/b4_s4096": "b333_s49 _d64 +page1 +unaligned b40_s4096*",
    "index_queries/t32_h64": "t1_h1 t33_h7 t320_h64*",
    "index_queries/t2048_h64": "t20011_h5 _d64 +unaligned t20480_h64*",
    "summaries/b32_s1": "b1_s1 b4096_s1 b320_s1*",
    "summaries/b4_s4096": "b333_s49 _d64 +page8 +unaligned b64_s8192+skewed b40_s4096*",
    "advance/b128": "b1 b1001 +unaligned b1280*",
    "merge/n8_t1_h128": "n1_t1_h1 n3_t7_h5 n80_t1_h128*",
    "merge/n2_t256_h128": "n2_t4096_h32_d64 n3_t1001_h28_d128 +unaligned n2_t2560_h128*",
    "step/b32_h16": "b33_h5 +page16",
}

HOST = {
    "mla/fp8_scaled/b1_s1_h16": "b1_s1_h5 b3_s1_h17_k777 +page1 +unaligned b8_s1_h16_k8192+skewed b10_s1_h16*",
    "decode/b1_h16": "b3_h5 +unaligned b10_h16*",
    "masked/causal_b1_q512_k512": "causal_b1_h7_q501_k501_d72 causal_b4_g2_q1 causal_b1_h1_q7_k7 +unaligned "
    "causal_b8_q512_k512+skewed causal_b10_q512_k512*",
    "tile_map/tensor_q1024_k1024": "tensor_q1001_k1001 +unaligned tensor_q1024_k10240*",
    "sample/v128256_k50_b16": "v7_k3_b1 v1001_k50_b16 v50257_k20_b17 +unaligned v128256_k50_b160*",
    "logits/v128256_k50_b16": "v7_k3_b1 v50257_k1_b17 +unaligned v128256_k50_b160*",
    "probs_slab/v128256_k50_b16": "v50257_k77_b17",
    "slabs/r8_k50_b16": "r3_k7_b1 r80_k50_b16*",
    "frequency/b128_n1024": "b1_n7 b4096_n33 b128_n65536+skewed b1280_n1024*",
    "penalties/v32768_b16_n1024": "v7_b1_n7 v50257_b17_n1001 v32768_b160_n1024*",
    "topk/b32_n32768": "b1_n7_k3 b33_n32771_k77 b1024_n1001_k8 _bf16 +unaligned +skewed b320_n32768*",
    "select/b1": "b1_c7_h1_k3 b3_c4099_h24 +page1 +unaligned b10*",
    "select_regions/b4_s1": "b3_s5_c5003_g3_h5 +page8 +skewed b40_s1*",
    "gather/bf16/rows8": "rows1_n3 _d72 +page1 +unaligned rows80*",
    "region/fp8/rows8": "_h7_d72 +page1 +unaligned rows80*",
    "append/fp8_scaled/b4_s512": "b1_s1 b2048_s1 +unaligned b40_s512*",
    "read/fp8_scaled/b4_s512": "b2048_s1 b40_s512*",
    "append_kv/fp8/b4_s512": "b2048_s1 _g1_d72 b40_s512*",
    "index_keys/b4_s512": "b2048_s1 _d72 b40_s512*",
    "index_queries/t32_h64": "t33_h7_d72 t320_h64*",
    "summaries/b4_s512": "b2048_s1 _d72 b40_s512*",
    "advance/b128": "b1 b1280*",
    "prefill_plan/rows131072": "rows1310720*",
    "merge/n8_t1_h128": "n3_t33_h28_d72 +unaligned n8_t10_h128*",
}

HEADS = (1, 8, 16, 17, 24, 32, 33, 48, 64, 65, 96, 128)
BATCHES = (1, 2, 3, 4, 6, 8, 9, 12, 16, 17, 24, 33, 34, 48, 66, 67, 96, 132, 133, 200, 265, 512)
SLOTS = (128, 192, 256, 512, 1024, 1088, 2048, 4096, 8192)


def ladders() -> list[list[str]]:
    """Shapes of sparse attention on a GPU. In each list, a later one has more work than an earlier one."""

    def case(batch: int, heads: int, slots: int = 2048, suffix: str = "") -> str:
        return f"mla/fp8_scaled/b{batch}_s1_h{heads}_k{slots}{suffix}"

    return [
        *([case(batch, heads) for heads in HEADS] for batch in (8, 64)),
        *([case(batch, heads) for batch in BATCHES] for heads in (16, 128)),
        *([case(batch, heads, slots) for slots in SLOTS] for batch, heads in ((1, 128), (32, 64))),
        *([case(batch, heads, suffix="_ragged"), case(batch, heads)] for batch in (8, 33, 265) for heads in (16, 128)),
    ]
