#include <winnow/mla_decode.hpp>

#include "cache.hpp"
#include "masks.hpp"

namespace winnow::python {
namespace {

struct AnyKeys {
  OptionalInput indices;
  OptionalInput token_lengths;
  OptionalInput sequence_lengths;
  OptionalInput sequence_indices;

  template <class Exec>
  SparseIndices<Exec> on(const Context<Exec>& /*ctx*/) const {
    return {Argument{"indices", indices}, Argument{"token_lengths", token_lengths},
            Argument{"sequence_lengths", sequence_lengths}, Argument{"sequence_indices", sequence_indices}};
  }
};

struct AnyWeights {
  Input codes;
  OptionalInput scales;
  int block_rows;
  int block_columns;

  template <class Exec>
  BlockScaledWeights<Exec> on(const Context<Exec>& /*ctx*/) const {
    return {Argument{"codes", codes}, Argument{"scales", scales}, block_rows, block_columns};
  }
};

struct AnyLayer {
  Input freqs_cis;
  Input kv_norm_gamma;
  AnyWeights w_uk;
  AnyWeights w_uv;
  float epsilon;
  std::optional<float> scale;
  OptionalInput attn_sink;
  RotaryPairing pairing;

  template <class Exec>
  MlaLayer<Exec> on(const Context<Exec>& ctx) const {
    return {.freqs_cis = Argument{"freqs_cis", freqs_cis},
            .kv_norm_gamma = Argument{"kv_norm_gamma", kv_norm_gamma},
            .epsilon = epsilon,
            .w_uk = w_uk.on(ctx),
            .w_uv = w_uv.on(ctx),
            .scale = scale,
            .attn_sink = Argument{"attn_sink", attn_sink},
            .pairing = pairing};
  }
};

void call_sparse_mla_attention(AnyContext& any, const Input& q, const AnyCache& cache, const AnyKeys& keys, float scale,
                               const Output& output, const std::optional<AnyBatch>& batch,
                               const std::optional<AnyMask>& mask, const OptionalInput& attn_sink,
                               const OptionalOutput& lse, int num_partitions, int split_length, Flag fp8_products,
                               Path path, Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    sparse_mla_attention(ctx, Argument{"q", q}, cache.on(ctx), keys.on(ctx), scale, Argument{"output", output},
                         {.batch = batch ? std::optional(batch->on(ctx)) : std::nullopt,
                          .mask = mask ? std::optional(mask->on(ctx)) : std::nullopt,
                          .attn_sink = Argument{"attn_sink", attn_sink},
                          .lse = Argument{"lse", lse},
                          .split = {num_partitions, split_length},
                          .path = path,
                          .enable_pdl = enable_pdl,
                          .status = Argument{"status", status},
                          .fp8_products = fp8_products});
  });
}

void call_merge(AnyContext& any, const Input& parts, const Input& part_lse, const Output& output,
                const OptionalInput& attn_sink, const OptionalOutput& lse, Flag enable_pdl) {
  any.visit([&](auto& ctx) {
    merge_attention_states(ctx, Argument{"parts", parts}, Argument{"part_lse", part_lse}, Argument{"output", output},
                           {Argument{"attn_sink", attn_sink}, Argument{"lse", lse}, enable_pdl});
  });
}

void call_decode(AnyContext& any, const Input& q, const Input& kv, const AnyLayer& layer, const AnyBatch& batch,
                 const AnyCache& cache, const AnyKeys& keys, const Output& output, const std::optional<AnyMask>& mask,
                 int num_partitions, int split_length, Flag quantize_activations, Path path, Flag enable_pdl,
                 const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    mla_decode(ctx, Argument{"q", q}, Argument{"kv", kv}, layer.on(ctx), batch.on(ctx), cache.on(ctx, Access::write),
               keys.on(ctx), Argument{"output", output},
               {.mask = mask ? mask->on(ctx) : CausalMask{},
                .split = {num_partitions, split_length},
                .quantize_activations = quantize_activations,
                .path = path,
                .enable_pdl = enable_pdl,
                .status = Argument{"status", status}});
  });
}

}  // namespace

void bind_mla(nb::module_& m) {
  nb::enum_<RotaryPairing>(m, "RotaryPairing")
      .value("interleaved", RotaryPairing::interleaved)
      .value("half_split", RotaryPairing::half_split);

  nb::class_<AnyKeys>(m, "SparseIndices")
      .def(nb::init<OptionalInput, OptionalInput, OptionalInput, OptionalInput>(), "indices"_a = nb::none(),
           nb::kw_only(), "token_lengths"_a = nb::none(), "sequence_lengths"_a = nb::none(),
           "sequence_indices"_a = nb::none());

  const MlaLayer<> defaults{};
  nb::class_<AnyWeights>(m, "BlockScaledWeights")
      .def(nb::init<Input, OptionalInput, int, int>(), "codes"_a, "scales"_a = nb::none(), nb::kw_only(),
           "block_rows"_a = defaults.w_uk.block_rows, "block_columns"_a = defaults.w_uk.block_columns);
  nb::class_<AnyLayer>(m, "MlaLayer")
      .def(nb::init<Input, Input, AnyWeights, AnyWeights, float, std::optional<float>, OptionalInput, RotaryPairing>(),
           "freqs_cis"_a, "kv_norm_gamma"_a, "w_uk"_a, "w_uv"_a, nb::kw_only(), "epsilon"_a = defaults.epsilon,
           "scale"_a = nb::none(), "attn_sink"_a = nb::none(), "pairing"_a = defaults.pairing);

  m.def("sparse_mla_attention", call_sparse_mla_attention, "ctx"_a, "q"_a, "cache"_a, "keys"_a, "scale"_a, "output"_a,
        nb::kw_only(), "batch"_a = nb::none(), "mask"_a = nb::none(), "attn_sink"_a = nb::none(), "lse"_a = nb::none(),
        "num_partitions"_a = 0, "split_length"_a = 0, "fp8_products"_a = false, "path"_a = Path::automatic,
        "enable_pdl"_a = true, "status"_a = nb::none());
  m.def("merge_attention_states", call_merge, "ctx"_a, "parts"_a, "part_lse"_a, "output"_a, nb::kw_only(),
        "attn_sink"_a = nb::none(), "lse"_a = nb::none(), "enable_pdl"_a = true);
  m.def("mla_decode", call_decode, "ctx"_a, "q"_a, "kv"_a, "layer"_a, "batch"_a, "cache"_a, "keys"_a, "output"_a,
        nb::kw_only(), "mask"_a = nb::none(), "num_partitions"_a = 0, "split_length"_a = 0,
        "quantize_activations"_a = false, "path"_a = Path::automatic, "enable_pdl"_a = true, "status"_a = nb::none());
}

}  // namespace winnow::python
