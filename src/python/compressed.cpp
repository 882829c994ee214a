#include <winnow/compressed.hpp>

#include "cache.hpp"

namespace winnow::python {
namespace {

struct AnyCompressor {
  int ratio;
  Flag overlap;
  OptionalInput position_bias;
  OptionalInput gamma;
  float epsilon;
  OptionalInput freqs_cis;
  RotaryPairing pairing;
  Flag rotates_first_values;

  template <class Exec>
  Compressor<Exec> on(const Context<Exec>& /*ctx*/) const {
    return {ratio,
            overlap,
            Argument{"position_bias", position_bias},
            Argument{"gamma", gamma},
            epsilon,
            Argument{"freqs_cis", freqs_cis},
            pairing,
            rotates_first_values};
  }
};

struct AnyCompressedLayer {
  Input freqs_cis;
  Input kv_norm_gamma;
  float epsilon;
  int window;
  Flag normalize_query;
  std::optional<float> scale;

  template <class Exec>
  CompressedLayer<Exec> on(const Context<Exec>& /*ctx*/) const {
    return {Argument{"freqs_cis", freqs_cis},
            Argument{"kv_norm_gamma", kv_norm_gamma},
            epsilon,
            window,
            normalize_query,
            scale};
  }
};

struct AnyCompressedRows {
  AnyCache cache;
  int ratio;
  OptionalInput indices;
  OptionalInput lengths;

  template <class Exec>
  CompressedRows<Exec> on(const Context<Exec>& ctx) const {
    return {cache.on(ctx), ratio, Argument{"indices", indices}, Argument{"lengths", lengths}};
  }
};

template <class Cache>
void bind_compress_tokens(nb::module_& m) {
  const auto call = [](AnyContext& any, const Input& values, const OptionalInput& gates,
                       const AnyCompressor& compressor, const AnyBatch& batch, const OptionalOutput& state,
                       const Cache& cache, const OptionalOutput& latent, Flag apply_hadamard, Flag enable_pdl,
                       const OptionalOutput& status) {
    any.visit([&](auto& ctx) {
      compress_tokens(ctx, Argument{"values", values}, Argument{"gates", gates}, compressor.on(ctx), batch.on(ctx),
                      Argument{"state", state}, cache.on(ctx, Access::write),
                      {Argument{"latent", latent}, apply_hadamard, enable_pdl, Argument{"status", status}});
    });
  };
  m.def("compress_tokens", call, "ctx"_a, "values"_a, "gates"_a.none(), "compressor"_a, "batch"_a, "state"_a.none(),
        "cache"_a, nb::kw_only(), "latent"_a = nb::none(), "apply_hadamard"_a = false, "enable_pdl"_a = true,
        "status"_a = nb::none());
}

void call_append_window_rows(AnyContext& any, const Input& kv, const AnyCompressedLayer& layer, const AnyBatch& batch,
                             const AnyCache& cache, Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    append_window_rows(ctx, Argument{"kv", kv}, layer.on(ctx), batch.on(ctx), cache.on(ctx, Access::write),
                       {Argument{"status", status}, enable_pdl});
  });
}

void call_compressed_attention(AnyContext& any, const Input& q, const AnyCompressedLayer& layer, const AnyBatch& batch,
                               const AnyCache& window_cache, const std::optional<AnyCompressedRows>& compressed,
                               const Output& output, const OptionalInput& attn_sink, const OptionalOutput& lse,
                               const OptionalInput& window_indices, int num_partitions, int split_length, Path path,
                               Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    compute_compressed_attention(ctx, Argument{"q", q}, layer.on(ctx), batch.on(ctx), window_cache.on(ctx),
                                 compressed ? std::optional(compressed->on(ctx)) : std::nullopt,
                                 Argument{"output", output},
                                 {.attn_sink = Argument{"attn_sink", attn_sink},
                                  .lse = Argument{"lse", lse},
                                  .window_indices = Argument{"window_indices", window_indices},
                                  .split = {num_partitions, split_length},
                                  .path = path,
                                  .enable_pdl = enable_pdl,
                                  .status = Argument{"status", status}});
  });
}

}  // namespace

void bind_compressed(nb::module_& m) {
  const CompressedLayer<> defaults{};
  nb::class_<AnyCompressor>(m, "Compressor")
      .def(nb::init<int, Flag, OptionalInput, OptionalInput, float, OptionalInput, RotaryPairing, Flag>(), "ratio"_a,
           nb::kw_only(), "overlap"_a = false, "position_bias"_a = nb::none(), "gamma"_a = nb::none(),
           "epsilon"_a = defaults.epsilon, "freqs_cis"_a = nb::none(), "pairing"_a = RotaryPairing::interleaved,
           "rotates_first_values"_a = false);
  nb::class_<AnyCompressedLayer>(m, "CompressedLayer")
      .def(nb::init<Input, Input, float, int, Flag, std::optional<float>>(), "freqs_cis"_a, "kv_norm_gamma"_a,
           nb::kw_only(), "epsilon"_a = defaults.epsilon, "window"_a = defaults.window,
           "normalize_query"_a = defaults.normalize_query, "scale"_a = nb::none());
  nb::class_<AnyCompressedRows>(m, "CompressedRows")
      .def(nb::init<AnyCache, int, OptionalInput, OptionalInput>(), "cache"_a, "ratio"_a, "indices"_a = nb::none(),
           "lengths"_a = nb::none());

  bind_compress_tokens<AnyCache>(m);
  bind_compress_tokens<AnyIndexCache>(m);
  m.def("append_window_rows", call_append_window_rows, "ctx"_a, "kv"_a, "layer"_a, "batch"_a, "window_cache"_a,
        nb::kw_only(), "enable_pdl"_a = true, "status"_a = nb::none());
  m.def("compute_compressed_attention", call_compressed_attention, "ctx"_a, "q"_a, "layer"_a, "batch"_a,
        "window_cache"_a, "compressed"_a.none(), "output"_a, nb::kw_only(), "attn_sink"_a = nb::none(),
        "lse"_a = nb::none(), "window_indices"_a = nb::none(), "num_partitions"_a = 0, "split_length"_a = 0,
        "path"_a = Path::automatic, "enable_pdl"_a = true, "status"_a = nb::none());
}

}  // namespace winnow::python
