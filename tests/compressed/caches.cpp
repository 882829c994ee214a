#include "caches.hpp"

namespace winnow::test {

Vector generate_normals(CaseGenerator& draw, std::size_t count, Real type, double deviation) {
  std::minstd_rand random(draw.word());
  std::normal_distribution<double> normal(0, deviation);
  Vector values(count);
  for (double& value : values) value = rounded(normal(random), type);
  return values;
}

Vector generate_frequencies(CaseGenerator& draw, int positions, int rotary_width, Real type) {
  Vector table;
  for (const double angle : generate_normals(draw, std::size_t{1} * positions * rotary_width / 2, Real::f32, 10)) {
    table.insert(table.end(), {std::cos(angle), std::sin(angle)});
  }
  return rounded(table, type);
}

int generate_width(CaseGenerator& draw, int max_width) {
  return draw.sample_bool(0.2) ? 2 * draw.size(max_width / 2) : 64 * draw.size(max_width / 64);
}

oracle::BlockRowCodec generate_codec(CaseGenerator& draw, int width) {
  if (width % 64 != 0) return {BlockFormat::bf16, width, 0};
  const int rotary = width > 64 && draw.sample_bool(0.7) ? 64 : 0;
  return {draw.one_of({BlockFormat::bf16, BlockFormat::fp8_ue8m0, BlockFormat::mxfp8, BlockFormat::nvfp4}),
          width - rotary, rotary};
}

oracle::BlockRowCodec generate_sm90_codec(CaseGenerator& draw) {
  const auto format = draw.one_of(
      {BlockFormat::bf16, BlockFormat::fp8_ue8m0, BlockFormat::fp8_ue8m0, BlockFormat::mxfp8, BlockFormat::nvfp4});
  const int rotary = format == BlockFormat::fp8_ue8m0 || draw.sample_bool(0.5) ? 64 : 0;
  return {format, 512 - rotary, rotary};
}

Vector generate_row(CaseGenerator& draw, int width) {
  Vector row = generate_normals(draw, width, Real::bf16, 0.1);
  const std::uint64_t bits = draw.word();
  for (int i = 0; i < width; ++i) row[i] /= 1 << ((bits & 1) + (bits >> (1 + i / 32 % 15 * 2) & 3));
  return row;
}

BlockCache::BlockCache(CaseGenerator& draw, const oracle::BlockRowCodec& codec, int sequences, int capacity)
    : codec(codec),
      page_size(draw.one_of({2, 64, draw.size(20)})),
      sequences(sequences),
      max_pages(capacity / page_size + 1),
      page_table(pages),
      data(std::size_t{1} * pages * page_size * codec.get_data_bytes(), 0xFF),
      scales(std::size_t{1} * pages * page_size * codec.get_scale_bytes(), 0xFF) {
  std::iota(page_table.begin(), page_table.end(), 0);
  std::shuffle(page_table.begin(), page_table.end(), std::minstd_rand(draw.word()));
}

int BlockCache::find_slot(int sequence, int position) const {
  const int page = position / page_size < max_pages ? page_table.at(sequence * max_pages + position / page_size) : -1;
  return page >= 0 && page < pages ? page * page_size + position % page_size : -1;
}

void BlockCache::set_row(int slot, oracle::Span values) {
  codec.encode(values, data.data() + slot * codec.get_data_bytes(), scales.data() + slot * codec.get_scale_bytes());
}

Vector BlockCache::get_row(int slot) const {
  return codec.decode(data.data() + slot * codec.get_data_bytes(), scales.data() + slot * codec.get_scale_bytes());
}

}  // namespace winnow::test
