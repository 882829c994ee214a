// Compares the results of the selection ops with the oracle's scores.
#pragma once

#include "runner.hpp"

namespace winnow::test {

/// Returns slice `index` of `all`, where each slice has `size` elements.
Ints get_slice(const Ints& all, int index, int size);

void check_scores(const Problem& problem, const Vector& scores);
void check_tokens(const Problem& problem, const SelectionResult& selected, int k);
void check_regions(const Problem& problem, const SelectionResult& selected, int k);

}  // namespace winnow::test
