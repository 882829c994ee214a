// Attention to rows that all heads share, on any back end: split-KV FlashAttention with transposed tiles. It does not
// use the shared main loop, since a row is both key and value, and its per-group scales multiply the logits and the
// weights; stored values stay exact.
// Thread mapping: a team takes 32 heads and 512 output columns of one split of a token, 32 keys at a time (host: 64).
#pragma once

#include "attention/mla/key_biases.hpp"
#include "attention/mla/portable_staging.hpp"
#include "launch/launch.hpp"

namespace winnow::detail {

/// A team's part of a call.
struct PortableWork {
  int token;
  int split;
  int first_head;
  int head_count;
  int first_group;  // Of the output's columns.
};

/// A source has the team's slots as `range`, and these members:
///   `find_address(offset)`          of the row in a slot of `range`; null if the slot is invalid or past its end.
///   `get_layout(offset)`            of that row, if the kernel decodes rows.
///   `transform_queries()`           after they are staged.
///   `store(value, head, column)`    an element of the output. `finish_output()` follows the last.
template <class Team>
class PortableAttention {
  using Scratch = PortableScratch<Team::is_simt>;
  static constexpr int block_heads = Scratch::block_heads;
  static constexpr int tile_keys = Scratch::tile_keys;
  // In the softmax, a GPU thread has one head and every eighth key. The host's thread has all, with heads in its
  // vectors.
  static constexpr int head_lanes = ceil_div(Team::size, block_heads);
  static constexpr int lane_heads = block_heads * head_lanes / Team::size;
  static constexpr int lane_keys = tile_keys / head_lanes;

 public:
  WINNOW_INLINE PortableAttention(const Team& team, const Attention& attention, const Scratch& scratch,
                                  const PortableWork& work)
      : team_(team),
        attention_(attention),
        layout_(attention.keys.cache.layout),
        scratch_(scratch),
        first_head_(work.first_head),
        heads_(work.head_count),
        first_group_(layout_.latent_group_count() > output_groups ? work.first_group : 0),
        group_count_(min(output_groups, layout_.latent_group_count() - first_group_)),
        output_{Output(team, heads_), Output(team, heads_), Output(team, heads_), Output(team, heads_)} {}

  template <class Source>
  WINNOW_INLINE void run(const Source& source, int token, int split) {
    const KeySource& keys = attention_.keys;
    const SlotRange& range = source.range;
    const KeyBiases biases{keys.mask.stored, range, first_head_, heads_};
    const PortableStaging<Team> staging(team_, layout_, scratch_);
    staging.stage_queries(attention_, token, first_head_, heads_);
    source.transform_queries();
    if (attention_.fp8_products) staging.round_queries(heads_);
    for (int tile = 0; tile < ceil_div(range.count, tile_keys); ++tile) {
      const int table_offset = tile * tile_keys % Scratch::resolved_keys;
      if (table_offset == 0) {
        team_.barrier();
        for (int i = team_.rank(); i < Scratch::resolved_keys; i += Team::size) {
          const RowAddress address = source.find_address(static_cast<unsigned>(tile) * tile_keys + i);
          scratch_.rows[i] = address.data;
          if (scratch_.decodes_rows) scratch_.row_scales[i] = address.scales;
        }
      }
      const std::uint8_t* const* rows = scratch_.rows + table_offset;
      if (!staging.has_valid_key(rows)) continue;
      if (table_offset + tile_keys < Scratch::resolved_keys) staging.prefetch_rows(rows + tile_keys);
      const auto get_layout = [&](int key) -> const RowLayout& { return source.get_layout(tile * tile_keys + key); };
      const bool has_inexact_scale =
          scratch_.decodes_rows ? staging.decode_keys(table_offset, get_layout) : staging.stage_keys(rows);
      compute_scores();
      team_.barrier();
      read_logits(rows);
      if (attention_.fp8_products) remove_query_gains();
      if (keys.biases) add_biases(biases, static_cast<unsigned>(tile) * tile_keys);
      if (attention_.groups) apply_group_masks(attention_.groups.get_masks(token), tile * tile_keys);
      const bool needs_rescale = compute_weights();
      if (attention_.fp8_products) round_weights();
      store_weights(false);
      if (team_.any(needs_rescale)) rescale();
      accumulate();
      if (Team::is_simt && has_inexact_scale) {  // bfloat16 rounds such weights: add the remainders.
        team_.barrier();
        store_weights(true);
        team_.barrier();
        accumulate();
      }
    }
    store_output(source, token, split);
  }

 private:
  using Output = TeamTile<Team, scale_group_width>;

  WINNOW_INLINE void compute_scores() const {
    TeamTile<Team, tile_keys> scores(team_, heads_);
    static_assert(!Team::is_simt || decltype(scores)::k_splits <= Scratch::score_k_splits);
    const auto add_columns = [&](int first_group, int first_column, int width) {
      for (int start = 0; start < width; start += scale_group_width) {
        const float* scales = scratch_.scales[first_group++];
        scores.add_product(scratch_.keys.from(first_column + start), scratch_.q.from(first_column + start),
                           min(width - start, scale_group_width), [=](int key) { return scales[key]; });
      }
    };
    const int latent = round_up(layout_.latent, k_block_size);
    add_columns(0, 0, latent);
    add_columns(layout_.latent_group_count(), latent, round_up(layout_.rotary, k_block_size));
    auto& stored = scratch_.scores[scores.get_k_split()];
    scores.for_each([&](int key, int head, float score) { stored[key][head] = score; });
  }

  /// Loads the base-2 logits into `weights_`.
  WINNOW_INLINE void read_logits(const std::uint8_t* const* rows) {
    const float scale = layout_.cache_scale * attention_.scale * log2_e;
    for_each_key([&](int k, int key) {
      const bool valid = rows[key] != nullptr;
      for_each_head([&](int i, int head) {
        float score = scratch_.scores[0][key][head];
        if constexpr (Scratch::score_k_splits > 1) score += scratch_.scores[1][key][head];
        weights_[k][i] = valid ? score * scale : -infinity;
      });
    });
  }

  WINNOW_INLINE void remove_query_gains() {
    for_each_key([&](int k, int /*key*/) {
      for_each_head([&](int i, int head) { weights_[k][i] /= scratch_.query_gains[head]; });
    });
  }

  WINNOW_INLINE void round_weights() {
    constexpr float gain = 1 << fp8_weight_exponent;
    for_each_key([&](int k, int /*key*/) {
      for (float& weight : weights_[k].values) weight = static_cast<float>(downcast<float8_e4m3>(weight * gain)) / gain;
    });
  }

  WINNOW_INLINE void add_biases(const KeyBiases& biases, unsigned first_slot) {
    for_each_key([&](int k, int key) {
      const int index = attention_.keys.get_index(biases.range, first_slot + key);
      for (int i = 0; i < lane_heads; ++i) weights_[k][i] += log2_e * biases.get_bias(get_first_head() + i, index);
    });
  }

  WINNOW_INLINE void apply_group_masks(const std::uint8_t* masks, int first_slot) {
    for_each_key([&](int k, int key) {
      const int mask = masks[TokenGroups::get_mask_offset(first_slot + key)];
      for_each_head([&](int i, int head) {
        weights_[k][i] = (mask >> head / heads_per_mask_bit & 1) != 0 ? weights_[k][i] : -infinity;
      });
    });
  }

  /// Replaces the logits by weights. Returns whether the accumulator must be rescaled.
  WINNOW_INLINE bool compute_weights() {
    auto& logits = weights_;
    Floats<lane_heads> thread_max;
    for (int i = 0; i < lane_heads; ++i) thread_max[i] = softmax_.get_max(i);
    for_each_key([&](int k, int /*key*/) {
      for_each_head([&](int i, int /*head*/) { thread_max[i] = Max{}(thread_max[i], logits[k][i]); });
    });
    bool needs_rescale = false;
    for (int i = 0; i < lane_heads; ++i) {
      const float tile_max = team_.template warp_reduce<head_lanes>(thread_max[i], Max{});
      const float rescale_factor = softmax_.update_max(i, tile_max, attention_.fp8_products ? 0 : 1);
      needs_rescale |= rescale_factor != 1;
      if (is_head_leader()) scratch_.head_factors[get_first_head() + i] = rescale_factor;
    }
    for_each_key([&](int k, int /*key*/) {
      for_each_head([&](int i, int /*head*/) { weights_[k][i] = softmax_.add_logit(i, logits[k][i]); });
    });
    return needs_rescale;
  }

  WINNOW_INLINE void store_weights(bool remainders) const {
    using Element = OperandElement<Team::is_simt>;
    for_each_key([&](int k, int key) {
      for_each_output_group([&](int group) {
        const float scale = scratch_.scales[first_group_ + group][key];
        for_each_head([&](int i, int head) {
          float weight = weights_[k][i] * scale;
          if (remainders) weight -= static_cast<float>(downcast<Element>(weight));
          scratch_.weights[group](head, key) = downcast<Element>(weight);
        });
      });
    });
  }

  WINNOW_INLINE void rescale() {
    const float* factors = scratch_.head_factors;
    for_each_output_group([&](int group) {
      output_[group].for_each([=](int /*column*/, int head, float& value) { value *= factors[head]; });
    });
  }

  WINNOW_INLINE void accumulate() {
    for_each_output_group([&](int group) {
      output_[group].template add_product<true>(scratch_.keys.from((first_group_ + group) * scale_group_width),
                                                scratch_.weights[group], tile_keys);
    });
  }

  template <class Source>
  WINNOW_INLINE void store_output(const Source& source, int token, int split) {
    const AttentionOutput& output = attention_.output;
    wait_for_copies();
    team_.barrier();
    for (int i = 0, head = get_first_head(); i < lane_heads; ++i, ++head) {
      const SoftmaxState state = softmax_.get_state(i, make_lane_reduction<head_lanes>(team_));
      if (!is_head_leader() || head >= heads_) continue;
      scratch_.head_factors[head] = layout_.cache_scale * state.get_inverse_sum(output.get_sink(first_head_ + head));
      if (first_group_ == 0) output.store_lse(state, split, token, first_head_ + head);
    }
    team_.barrier();
    for_each_output_group([&](int group) {
      output_[group].for_each([&](int offset, int head, float value) {
        const int column = (first_group_ + group) * scale_group_width + offset;
        if (head >= heads_ || column >= layout_.latent) return;
        if (attention_.groups && !(fabsf(value) < infinity)) attention_.groups.set_pending(token);
        source.store(value * scratch_.head_factors[head], head, column);
      });
    });
    source.finish_output();
  }

  [[nodiscard]] WINNOW_INLINE int get_first_head() const { return static_cast<unsigned>(team_.rank()) / head_lanes; }
  [[nodiscard]] WINNOW_INLINE bool is_head_leader() const { return team_.lane() % head_lanes == 0; }

  template <class Visit>
  WINNOW_INLINE void for_each_head(const Visit& visit) const {
    WINNOW_SIMD
    for (int i = 0; i < lane_heads; ++i) visit(i, get_first_head() + i);
  }

  template <class Visit>
  WINNOW_INLINE void for_each_key(const Visit& visit) const {
    WINNOW_UNROLL
    for (int k = 0; k < lane_keys; ++k) visit(k, k * head_lanes + team_.lane() % head_lanes);
  }

  template <class Visit>
  WINNOW_INLINE void for_each_output_group(const Visit& visit) const {
    WINNOW_UNROLL
    for (int group = 0; group < output_groups; ++group) {
      if (group < group_count_) visit(group);
    }
  }

  const Team& team_;
  const Attention& attention_;
  RowLayout layout_;
  Scratch scratch_;
  int first_head_;
  int heads_;  // The valid ones.
  int first_group_;
  int group_count_;
  Floats<lane_heads> weights_[lane_keys];
  OnlineSoftmax<lane_heads> softmax_;
  Output output_[output_groups];  // Transposed: [column][head].
};

/// `Params` has `attention` and `decodes_rows()`. A `Source` takes its further scratch from the `Arena` it is given.
template <template <class> class Source, class Params>
struct PortableAttentionKernel : Params {
  static constexpr int threads = 256;
  static constexpr int teams_per_sm = 2;

  int block_heads;
  int head_blocks = ceil_div(this->attention.heads, block_heads);
  int column_blocks = ceil_div(this->attention.keys.cache.layout.latent_group_count(), output_groups);

  [[nodiscard]] std::int64_t get_team_count() const {
    return std::int64_t{this->attention.tokens} * this->attention.keys.split_count * head_blocks * column_blocks;
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Attention& attention = this->attention;
    // Teams that read the same rows are adjacent, for L2 locality.
    const int block = team.league_rank() % (head_blocks * column_blocks);
    const int work_index = team.league_rank() / (head_blocks * column_blocks);
    const int token = work_index / attention.keys.split_count;
    if (attention.filter != nullptr && attention.filter[token] == 0) return;
    const int first_head = block % head_blocks * block_heads;
    const PortableWork work{token, work_index % attention.keys.split_count, first_head,
                            min(attention.get_head_count(token) - first_head, block_heads),
                            block / head_blocks * output_groups};
    Arena arena(team.scratch());
    const PortableScratch<Team::is_simt> scratch(arena, attention.keys.cache.layout, this->decodes_rows());
    const Source<Team> source(team, *this, scratch, arena, work);
    PortableAttention<Team>(team, attention, scratch, work).run(source, work.token, work.split);
  }
};

}  // namespace winnow::detail
