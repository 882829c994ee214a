// The epilogue of a work tile, run by the PV consumers: normalizes, merges the cluster's splits and stores.
#pragma once

#include "attention/mla/sm90/values.hpp"

namespace winnow::detail::sm90 {

template <class C, class Team>
class MlaEpilogue {
 public:
  WINNOW_DEVICE MlaEpilogue(const Team& team, Shared<C>& shared, const SchedulerParams& params, const WorkTile& work,
                            int cluster_splits)
      : team_(team),
        shared_(shared),
        output_(params.attention.output),
        work_(work),
        cluster_splits_(cluster_splits),
        unit_(params.attention.keys.cache.layout.cache_scale * power_of_two(-C::ratio_exponent)) {}

  WINNOW_DEVICE void run(const WarpSoftmax<C>& softmax, PvConsumer<C>& pv_consumer) const {
    const StatePair states = softmax.get_states();
    if (cluster_splits_ > 1) {
      if (softmax.has_heads() && team_.lane() < 4) shared_.states[softmax.first_head() / 2] = states;
      team_.cluster_sync_scratch();  // After it, no team uses its pipeline buffers.
    }
    ValueBarrier::sync();  // A work tile without valid keys has no other barrier after the previous stores.
    if (softmax.has_heads()) set_final_factors(states, softmax.first_head());
    ValueBarrier::sync();
    if (output_.values.is_float) {
      store_output<float>(pv_consumer);
    } else {
      store_output<bfloat16>(pv_consumer);
    }
  }

 private:
  static constexpr int head_vectors = specialized_latent / vector_size;

  /// Computes the factor from each head's accumulator to this team's term of the output, and stores the lse.
  WINNOW_DEVICE void set_final_factors(const StatePair& local, int first_head) const {
    const int split = team_.lane() / 4;
    const bool second = split % 2 == 1;
    const int head = first_head + (second ? 1 : 0);
    const bool is_leader = split < 2 && head < work_.heads;
    const float sink = is_leader ? output_.get_sink(work_.first_head + head) : 0;

    const StatePair total = cluster_splits_ > 1 ? merge_cluster_states(first_head) : local;
    if (!is_leader) return;
    const SoftmaxState state = total.select(second);
    const float split_factor = fast_exp2(local.select(second).row_max - state.row_max);
    shared_.final_factor[head] = unit_ * split_factor * state.get_inverse_sum(sink);
    if (work_.split == work_.stored_split)
      output_.store_lse(state, work_.stored_split, work_.token, work_.first_head + head);
  }

  /// Each of the 8 lanes that share two heads reads two of the splits.
  WINNOW_DEVICE StatePair merge_cluster_states(int first_head) const {
    static_assert(max_cluster_splits <= 16);
    const auto load_split = [&](int split) {
      return split < cluster_splits_ ? *team_.map_to_team(&shared_.states[first_head / 2], split) : StatePair{};
    };
    const StatePair low = load_split(team_.lane() / 4);
    const StatePair high = load_split(team_.lane() / 4 + 8);
    return {merge_states({low.first, high.first}, AcrossRows{}).state,
            merge_states({low.second, high.second}, AcrossRows{}).state};
  }

  template <class T>
  WINNOW_DEVICE void store_output(PvConsumer<C>& pv_consumer) const {
    std::uint8_t* first_row = output_.values.bytes.at(work_.stored_split, work_.token, work_.first_head);
    const auto store = [&](int head, int vector, const Floats<vector_size>& values) {
      T* row = reinterpret_cast<T*>(first_row + head * output_.values.bytes.stride[2]);
#pragma unroll
      for (int i = 0; i < vector_size; i += 2) {
        auto* pair = reinterpret_cast<Pack<T, 2>*>(row + PvConsumer<C>::get_column(vector, i));
        *pair = to_pack<T>(Floats<2>{values[i], values[i + 1]});
      }
    };
    if (cluster_splits_ == 1) return pv_consumer.for_each_vector(work_.heads, store);

    // Team h % split_count sums head h. Terms are sent in the output's type, since the SM-to-SM bandwidth is low.
    using Partial = Pack<T, vector_size>;
    const int split_count = cluster_splits_;
    const int rank = team_.cluster_rank();
    const int reciprocal = 65536 / split_count + 1;
    const auto quotient = [=](int head) { return head * reciprocal >> 16; };
    const int local_heads = quotient(work_.heads - rank + split_count - 1);
    auto* receive_buffer = reinterpret_cast<Partial(*)[head_vectors]>(shared_.receive_buffer);
    pv_consumer.for_each_vector(work_.heads, [&](int head, int vector, const Floats<vector_size>& values) {
      const int first = quotient(head) * split_count;
      shared_.channel.send_words(team_, head - first, &receive_buffer[first + rank][vector], to_pack<T>(values));
    });
    shared_.channel.receive(team_, local_heads * split_count * sizeof(*receive_buffer));

    const unsigned thread = keep_in_register(team_.rank());
    const int vector = thread % head_vectors;
    for (int first = thread / head_vectors * split_count; first + rank < work_.heads;
         first += 32 * value_warps / head_vectors * split_count) {
      Floats<vector_size> sums{};
#pragma unroll 2
      for (int split = 0; split < split_count; ++split) {
        const Floats<vector_size> partial = to_floats(receive_buffer[first + split][vector]);
#pragma unroll
        for (int i = 0; i < vector_size; ++i) sums[i] += partial[i];
      }
      store(first + rank, vector, sums);
    }
    team_.cluster_sync_relaxed();
  }

  const Team& team_;
  Shared<C>& shared_;
  const AttentionOutput& output_;
  const WorkTile& work_;
  int cluster_splits_;
  float unit_;
};

}  // namespace winnow::detail::sm90
