// Validates the arguments that the sampling ops share, and builds their `SamplingParams`.
#pragma once

#include "sampling/params.hpp"

namespace winnow::detail {

/// Checks a `[batch, vocab]` input.
template <class Tensor>
void check_sampled_rows(const TensorChecks& checks, const char* name, const Tensor& rows) {
  checks.rows(name, rows, rows.extents());
  checks.in_range("the batch", rows.extent(0), 0, int32_max);
  checks.in_range("the vocabulary", rows.extent(1), 1, max_vocab);
}

template <class Exec>
class ParamsBuilder {
 public:
  template <class Options>
  ParamsBuilder(const Call<Exec>& call, std::int64_t batch, std::int64_t vocab, const PerRow<Exec, std::int32_t>& top_k,
                const PerRow<Exec, float>& temperature, const Options& options)
      : call_(call), status_(options.status) {
    params_.batch = static_cast<int>(batch);
    params_.vocab = static_cast<int>(vocab);
    params_.top_k = validate_setting<TopKRule>(call, "top_k", top_k, batch);
    params_.temperature = validate_setting<TemperatureRule>(call, "temperature", temperature, batch);
    call.optional_shape("active", options.active, {batch});
    params_.active = strided<const std::uint8_t>(options.active);

    // A per-row setting is unknown here, so assume the value that gives the largest k.
    const float highest_temperature = temperature.per_row() ? 1.0F : temperature.scalar();
    params_.k_limit = get_effective_k(top_k.per_row() ? 0 : top_k.scalar(), highest_temperature, params_.vocab);
    call.in_range("top_k_max", options.top_k_max, 0, int32_max);
    if (options.top_k_max > 0) limit_k("top_k_max", options.top_k_max);
  }

  /// A scalar k above `limit` throws, and a per-row one becomes a fault.
  void limit_k(const char* name, std::int64_t limit) {
    call_.require(params_.k_limit <= limit || (params_.top_k.rows && limit > 0) || params_.batch == 0,
                  "top_k keeps {} entries, expected at most {}, which is {}", params_.k_limit, limit, name);
    params_.k_limit = static_cast<int>(clamp<std::int64_t>(limit, 1, params_.k_limit));
  }

  void limit_k_to_slab(std::int64_t width) {
    limit_k("the most that a slab holds", max_slab_entries);
    limit_k("the slab's width", width);
  }

  void set_sampling(const PerRow<Exec, float>& top_p, const PerRow<Exec, float>& min_p,
                    const RandomSource<Exec>& random, const IndexOutput<Exec, 1>& tokens) {
    params_.top_p = validate_setting<TopPRule>(call_, "top_p", top_p, params_.batch);
    params_.min_p = validate_setting<MinPRule>(call_, "min_p", min_p, params_.batch);
    params_.random = validate_random(call_, random, params_.batch);
    call_.shape("tokens", tokens, {params_.batch});
    params_.tokens = make_index_output(tokens);
  }

  void set_slab(const Slab<Exec>& slab) {
    params_.slab_values = strided(validate_slab_rows("slab.values", slab.values));
    params_.slab_indices = make_index_output(validate_slab_rows("slab.indices", slab.indices));
    call_.optional_shape("slab.counts", slab.counts, {params_.batch});
    if (slab.counts) limit_k_to_slab(max_slab_entries);
    params_.slab_counts = make_index_output(slab.counts);
  }

  /// Checks and returns an optional `[batch, >= k]` output.
  template <class Tensor>
  Tensor validate_slab_rows(const char* name, const Tensor& rows) {
    call_.optional_shape(name, rows, {params_.batch, rows.extent(1)});
    if (rows) limit_k_to_slab(rows.extent(1));
    return rows;
  }

  SamplingParams& get_params() { return params_; }

  /// Queues work, so call it after everything that can throw.
  const SamplingParams& start_call() {
    params_.writes_slab = params_.slab_values || params_.slab_indices || params_.slab_counts || params_.renorm_out;
    params_.faults = call_.start(status_, params_.batch);
    return params_;
  }

 private:
  const Call<Exec>& call_;
  const Status<Exec>& status_;
  SamplingParams params_;
};

/// The scratch that a kernel needs for rows of up to 2^23 values. The rest may hold a row's bitmaps.
inline constexpr std::size_t sampling_scratch_bytes = std::size_t{100} << 10;

/// Defined in instances/instantiate.hpp.
template <class Rows, class Exec>
void launch_sampler(const Call<Exec>& call, const Rows& rows, const SamplingParams& params);

}  // namespace winnow::detail
