// Rewinding a sequence whose regions are being summarised.
#include "calls.hpp"

namespace winnow::test {
namespace {

/// One sequence of up to 512 tokens. A token's key and gate follow from its ID.
template <class Exec>
class SummarizedSequence {
 public:
  explicit SummarizedSequence(int tail_rows) : tails_(filled<Exec>(NAN, 1, tail_rows, 2 * width)) {}

  /// Returns the fault of the first token.
  Fault append(int length, const Ints& token_ids) {
    const auto make_rows = [&](std::uint64_t seed) {
      std::vector<float> rows;
      for (const int id : token_ids) {
        for (int column = 0; column < width; ++column) rows.push_back(Normal{seed}(id * width + column));
      }
      return to_view<Exec>(rows, token_ids.size(), width);
    };
    const auto status = filled<Exec>(-7, token_ids.size());
    const RaggedBatch<Exec> batch{to_view<Exec>(Ints{0, static_cast<int>(token_ids.size())}), filled<Exec>(length, 1)};
    summarize_regions(ctx_, make_rows(1), make_rows(2), batch, {codes_, filled<Exec>(0, 1, 1)}, tails_,
                      {.status = status});
    return static_cast<Fault>(to_vector(status)[0]);
  }

  [[nodiscard]] std::vector<std::uint8_t> read_summaries(std::size_t length) const {
    auto codes = to_vector(codes_);
    codes.resize(length / region_tokens * width);
    return codes;
  }

 private:
  static constexpr int width = 40;

  Context<Exec> ctx_;
  Array<Exec, std::uint8_t, 3> codes_ = filled<Exec>(std::uint8_t{0}, 1, 64, width);
  Array<Exec, float, 3> tails_;
};

template <class Exec>
std::vector<std::uint8_t> summarize_at_once(const Ints& token_ids) {
  SummarizedSequence<Exec> sequence(8);
  sequence.append(0, token_ids);
  return sequence.read_summaries(token_ids.size());
}

}  // namespace

TEST_ON_EACH_SPACE("16 rows of tails restore a sequence that keeps 1 of 5 tokens", "[tails]") {
  SummarizedSequence<TestType> sequence(16);
  CHECK(sequence.append(0, {0, 1, 2, 3, 4}) == Fault::none);
  CHECK(sequence.append(5, {5, 96, 97, 98, 99}) == Fault::none);
  CHECK(sequence.append(6, {6, 7}) == Fault::none);
  CHECK(sequence.read_summaries(8) == summarize_at_once<TestType>(make_iota(8)));
}

TEST_ON_EACH_SPACE("discarding more than the ring holds is a fault until the region ends", "[tails]") {
  SummarizedSequence<TestType> sequence(16);
  CHECK(sequence.append(0, make_iota(16)) == Fault::none);
  const auto summaries = sequence.read_summaries(16);
  CHECK(sequence.append(5, {50}) == Fault::tail_overwritten);
  CHECK(sequence.append(6, {51, 52}) == Fault::tail_overwritten);
  CHECK(sequence.read_summaries(16) == summaries);
  CHECK(sequence.append(8, {53}) == Fault::none);
  CHECK(sequence.append(13, {54}) == Fault::tail_overwritten);
}

PROPERTY("summarize_regions with discarded tokens") {
  const int tail_rows = draw.between(9, 24);
  std::vector<std::pair<int, Ints>> steps;
  Ints kept;
  for (int step = 0, next_id = 0; step < 12; ++step) {
    Ints ids(draw.size(30));
    std::iota(ids.begin(), ids.end(), std::exchange(next_id, next_id + static_cast<int>(ids.size())));
    steps.emplace_back(static_cast<int>(kept.size()), ids);
    const int discarded = draw.between(0, std::min(tail_rows - 8, static_cast<int>(ids.size())));
    kept.insert(kept.end(), ids.begin(), ids.end() - discarded);
  }
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    SummarizedSequence<Exec> sequence(tail_rows);
    for (const auto& [length, ids] : steps) CHECK(sequence.append(length, ids) == Fault::none);
    if (!kept.empty()) CHECK((sequence.read_summaries(kept.size()) == summarize_at_once<Exec>(kept)));
  });
}

}  // namespace winnow::test
