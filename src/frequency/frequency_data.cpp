#include <winnow/frequency_data.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "core/backend.hpp"
#include "frequency/table.hpp"

namespace winnow {
namespace {

using detail::Checks;
using detail::padding_token;
/// Pairs of token and count.
using Counts = std::vector<std::pair<std::int32_t, std::int32_t>>;

/// Checks all or some consecutive `offsets` of `table`.
void check_offsets(const Checks& checks, const HostFrequencyData& table, std::span<const std::uint32_t> offsets) {
  checks.require(table.data.size() % 2 == 0, "data has {} values, expected pairs", table.data.size());
  checks.require(!offsets.empty() && std::ranges::is_sorted(offsets) && offsets.back() <= table.data.size() / 2,
                 "offsets are malformed, expected them to ascend to at most {}", table.data.size() / 2);
}

/// Checks one segment, in constant time.
void check_segment(const Checks& checks, const char* name, const HostFrequencyData& table, std::int64_t sequence) {
  checks.in_range(name, sequence, 0, std::ssize(table.offsets) - 2);
  check_offsets(checks, table, std::span(table.offsets).subspan(sequence, 2));
}

Counts count_tokens(std::span<const std::int32_t> history) {
  std::map<std::int32_t, std::int32_t> counts;
  for (const std::int32_t token : history) {
    if (token >= 0) ++counts[token];
  }
  return {counts.begin(), counts.end()};
}

Counts read_counts(const HostFrequencyData& table, std::int64_t sequence) {
  Counts counts;
  for (std::size_t i = table.offsets[sequence]; i < table.offsets[sequence + 1]; ++i) {
    if (table.data[2 * i] != padding_token) counts.emplace_back(table.data[2 * i], table.data[2 * i + 1]);
  }
  return counts;
}

void fill_segment(const Checks& checks, HostFrequencyData& table, std::int64_t sequence, Counts counts) {
  const std::size_t first = table.offsets[sequence];
  const std::size_t size = table.offsets[sequence + 1] - first;
  checks.require(counts.size() <= size, "sequence {} has {} entries, expected at least {}; regrow the table", sequence,
                 size, counts.size());
  counts.resize(size, {padding_token, 0});
  for (std::size_t i = 0; i < size; ++i) {
    table.data[2 * (first + i)] = counts[i].first;
    table.data[2 * (first + i) + 1] = counts[i].second;
  }
}

template <class GetCounts>
HostFrequencyData build_table(const Checks& checks, std::int64_t sequences, std::int64_t spare, GetCounts get_counts) {
  checks.in_range("spare", spare, 0, detail::max_table_entries / std::max<std::int64_t>(sequences, 1));
  HostFrequencyData table;
  for (std::int64_t sequence = 0; sequence < sequences; ++sequence) {
    Counts counts = get_counts(sequence);
    const std::int64_t end = table.offsets.back() + std::ssize(counts) + spare;
    checks.in_range("the number of entries", end, 0, detail::max_table_entries);
    table.offsets.push_back(static_cast<std::uint32_t>(end));
    table.data.resize(2 * end);
    fill_segment(checks, table, sequence, std::move(counts));
  }
  return table;
}

template <class T, class Space = Kokkos::HostSpace>
using Flat = Kokkos::View<T*, Space, Kokkos::MemoryUnmanaged>;

template <class View>
auto flatten(const View& view) {
  return Flat<typename View::value_type, typename View::memory_space>(view.data(), view.size());
}

}  // namespace

HostFrequencyData make_frequency_data(const std::vector<std::vector<std::int32_t>>& histories, std::int64_t spare) {
  const Checks checks("make_frequency_data");
  return build_table(checks, std::ssize(histories), spare,
                     [&](std::int64_t sequence) { return count_tokens(histories[sequence]); });
}

HostFrequencyData regrow(const HostFrequencyData& table, std::int64_t spare) {
  const Checks checks("regrow");
  check_offsets(checks, table, table.offsets);
  return build_table(checks, std::ssize(table.offsets) - 1, spare,
                     [&](std::int64_t sequence) { return read_counts(table, sequence); });
}

void reset_sequence(HostFrequencyData& table, std::int64_t sequence, std::span<const std::int32_t> history) {
  const Checks checks("reset_sequence");
  check_segment(checks, "sequence", table, sequence);
  fill_segment(checks, table, sequence, count_tokens(history));
}

void copy_sequence(HostFrequencyData& table, std::int64_t from, std::int64_t to) {
  const Checks checks("copy_sequence");
  check_segment(checks, "from", table, from);
  check_segment(checks, "to", table, to);
  fill_segment(checks, table, to, read_counts(table, from));
}

template <class Exec>
FrequencyData<Exec>::FrequencyData(const Exec& exec, const HostFrequencyData& table) {
  check_offsets(Checks("FrequencyData"), table, table.offsets);
  const detail::DeviceGuard guard(exec);
  const auto make_properties = [&](const std::string& label) {
    return Kokkos::view_alloc(exec, Kokkos::WithoutInitializing, label);
  };
  data = decltype(data)(make_properties("winnow::frequency_data"), table.data.size() / 2, 2);
  offsets = decltype(offsets)(make_properties("winnow::frequency_offsets"), table.offsets.size());
  Kokkos::deep_copy(flatten(data), Flat<const std::int32_t>(table.data.data(), table.data.size()));
  Kokkos::deep_copy(flatten(offsets), Flat<const std::uint32_t>(table.offsets.data(), table.offsets.size()));
}

template <class Exec>
HostFrequencyData FrequencyData<Exec>::to_host() const {
  const detail::DeviceGuard guard(Exec{});
  HostFrequencyData table{std::vector<std::int32_t>(data.size()), std::vector<std::uint32_t>(offsets.size())};
  Kokkos::deep_copy(Flat<std::int32_t>(table.data.data(), data.size()), flatten(data));
  Kokkos::deep_copy(Flat<std::uint32_t>(table.offsets.data(), offsets.size()), flatten(offsets));
  return table;
}

WINNOW_INSTANTIATE_CLASS(FrequencyData)

}  // namespace winnow
