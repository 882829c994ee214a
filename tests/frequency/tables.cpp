#include <winnow/frequency_data.hpp>

#include "support/catch.hpp"

namespace winnow::test {

using Ints = std::vector<std::int32_t>;
using Offsets = std::vector<std::uint32_t>;

TEST_CASE("a table is built from histories and regrown", "[tables]") {
  const HostFrequencyData table = make_frequency_data({{9, 5, -1, 5}, {}}, 1);
  CHECK(table.data == Ints{5, 2, 9, 1, -1, 0, -1, 0});
  CHECK(table.offsets == Offsets{0, 3, 4});
  const HostFrequencyData regrown = regrow({{-1, 0, 7, 3, 2, 1}, {0, 2, 3}}, 2);
  CHECK(regrown.data == Ints{7, 3, -1, 0, -1, 0, 2, 1, -1, 0, -1, 0});
  CHECK(regrown.offsets == Offsets{0, 3, 6});
}

TEST_CASE("a segment is reset or copied in place", "[tables]") {
  HostFrequencyData table = make_frequency_data({{1, 2, 2}, {4}}, 1);
  copy_sequence(table, 0, 1);
  CHECK(table.data == Ints{1, 1, 2, 2, -1, 0, 1, 1, 2, 2});
  reset_sequence(table, 0, Ints{8, 8});
  reset_sequence(table, 1);
  CHECK(table.data == Ints{8, 2, -1, 0, -1, 0, -1, 0, -1, 0});
}

TEST_CASE("the table utilities reject bad input and change nothing", "[tables]") {
  HostFrequencyData table = make_frequency_data({{1, 2}, {4}}, 0);
  CHECK_THROWS_WITH(copy_sequence(table, 0, 1), ContainsSubstring("sequence 1 has 1 entries, expected at least 2"));
  CHECK_THROWS_WITH(reset_sequence(table, 2), ContainsSubstring("sequence is 2"));
  CHECK(table.data == Ints{1, 1, 2, 1, 4, 1});
  CHECK_THROWS_WITH(make_frequency_data({{1}}, -1), ContainsSubstring("spare is -1"));
  CHECK_THROWS_WITH(regrow({{1, 1}, {0, 2}}, 0), ContainsSubstring("offsets are malformed"));
}

}  // namespace winnow::test
