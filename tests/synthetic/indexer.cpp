#include "synthetic/indexer.hpp"

#include "support/generate.hpp"
#include "support/numbers.hpp"

namespace winnow::synthetic {

struct KeyScales {
  KOKKOS_FUNCTION float operator()(std::int64_t i) const {
    return test::random_word(3, i) % 8 == 0 ? 0x1p-6F : 0x1p-7F;
  }
};

namespace {

constexpr float code_deviation = 128;

void append_codes(oracle::Bytes& bytes, const std::vector<float8_e4m3>& codes) {
  for (const float8_e4m3 code : codes) bytes.push_back(code.bits);
}

}  // namespace

IndexKeys::IndexKeys(const Array<std::int32_t, 2>& page_table, int page_tokens)
    : page_table_(page_table),
      codes_(test::generated<Exec, float8_e4m3>(test::Normal{2, code_deviation}, page_table.size(), page_tokens,
                                                index_width)),
      scales_(test::generated<Exec, float>(KeyScales{}, page_table.size(), page_tokens)) {}

IndexCache<> IndexKeys::view(int first, int count) const {
  return {codes_, scales_, Kokkos::subview(page_table_, std::pair(first, first + count), Kokkos::ALL)};
}

oracle::ScaledCodes IndexKeys::keys(int sequence, int count) const {
  oracle::ScaledCodes keys;
  for (const int page : read_slice(page_table_, sequence)) {
    if (std::ssize(keys.factors) >= count) break;
    append_codes(keys.codes, read_slice(codes_, page));
    for (const float scale : read_slice(scales_, page)) keys.factors.push_back(scale);
  }
  keys.codes.resize(std::size_t{index_width} * count);
  keys.factors.resize(count);
  return keys;
}

IndexTokens::IndexTokens(int tokens, std::uint64_t seed, int heads)
    : codes(test::generated<Exec, float8_e4m3>(test::Normal{~(2 * seed), code_deviation}, tokens, heads, index_width)),
      weights(test::generated<Exec, float>(test::Normal{~(2 * seed + 1), 1e-4F}, tokens, heads)) {}

oracle::ScaledCodes IndexTokens::heads(int token) const {
  oracle::ScaledCodes heads{{}, test::upcast(read_slice(weights, token))};
  append_codes(heads.codes, read_slice(codes, token));
  return heads;
}

std::string wrong_selection(const IndexTokens& queries, int token, const IndexKeys& keys, int sequence, int position,
                            const Array<std::int32_t, 2>& indices) {
  const oracle::Vector scores = oracle::index_scores(queries.heads(token), keys.keys(sequence, position + 1));
  return oracle::find_selection_error(scores, read_slice(indices, token));
}

}  // namespace winnow::synthetic
