#include "variant.hpp"

#include <regex>
#include <stdexcept>

#include "synthetic/cache.hpp"

namespace winnow::perf {

std::vector<std::int32_t> Lengths::all(int sequences) const {
  std::vector<std::int32_t> lengths(sequences);
  for (int sequence = 0; sequence < sequences; ++sequence) lengths[sequence] = get_length(sequence);
  return lengths;
}

std::vector<std::int32_t> Lengths::offsets(int sequences) const {
  std::vector<std::int32_t> starts(sequences + 1);
  for (int sequence = 0; sequence <= sequences; ++sequence) starts[sequence] = get_start(sequence);
  return starts;
}

Variant::Variant(const std::string& suffixes) {
  std::smatch match;
  std::regex_match(suffixes, match, std::regex(pattern));
  unaligned_.value = match[1].matched ? 1 : 0;
  page_size_.value = match[2].matched ? std::stoi(match[2]) : 0;
  skewed_.value = match[3].matched ? 1 : 0;
  correlated_.value = match[4].matched ? 1 : 0;
  fp8_products_.value = match[5].matched ? 1 : 0;
}

int Variant::page_size() { return consume(page_size_) > 0 ? page_size_.value : synthetic::page_size; }

Lengths Variant::lengths(int full, int min_length) {
  return {full, consume(skewed_) ? std::max(full / 64, min_length) : full};
}

void Variant::check_used() const {
  for (const Setting& setting : {unaligned_, page_size_, skewed_, correlated_, fp8_products_}) {
    if (setting.value != 0 && !setting.used) throw std::invalid_argument("this family does not take that suffix");
  }
}

char* Variant::shift(const Kokkos::View<char*, Exec::memory_space, Kokkos::MemoryUnmanaged>& bytes,
                     std::size_t distance) {
  char* start = copies_.emplace_back(test::allocate<Exec, char>(bytes.size() + distance)).data() + distance;
  Kokkos::deep_copy(Bytes(start, bytes.size()), bytes);
  return start;
}

}  // namespace winnow::perf
