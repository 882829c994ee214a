// Sorts the indices that a top-k kernel wrote, by descending score. One team sorts each row's in its scratch.
#pragma once

#include <algorithm>
#include <functional>

#include "selection/top_k.hpp"
#include "top_k/sort.hpp"

namespace winnow::detail {

template <class T>
struct SortByValueKernel : TopK {
  static constexpr int threads = 1024;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int row = team.league_rank();
    const auto* row_scores = reinterpret_cast<const T*>(scores.at(row));
    const auto load_score = [&](int index) { return index < 0 ? not_a_number : static_cast<float>(row_scores[index]); };
    auto* pairs = reinterpret_cast<KeyIndex*>(team.scratch());
    for_each_strided(team, k, [&](int i) {
      const int index = indices.low_words(row, 0, i);
      pairs[i] = make_key_index(index < 0 ? 0 : to_key(load_score(index)), index);
    });
    if constexpr (Team::is_simt) {
      team.barrier();
      bitonic_sort(team, {pairs, k});
    } else {
      std::sort(pairs, pairs + k, std::greater{});
    }
    for_each_strided(team, k, [&](int i) {
      const auto index = static_cast<int>(get_index(pairs[i]));
      indices.store(index, row, 0, i);
      if (values) values(row, i) = load_score(index);
    });
  }
};

}  // namespace winnow::detail
