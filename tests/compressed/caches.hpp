// Random paged caches and other inputs on the host, and their guarded copies as arguments.
#pragma once

#include <winnow/compressed.hpp>

#include "oracle/block_rows.hpp"
#include "oracle/compressed.hpp"
#include "support/batches.hpp"
#include "support/errors.hpp"
#include "support/guarded_tensor.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

using oracle::BlockFormat;
using oracle::Bytes;
using oracle::Ints;
using oracle::Vector;

/// N(0, `deviation`^2), rounded to `type`.
Vector generate_normals(CaseGenerator& draw, std::size_t count, Real type = Real::bf16, double deviation = 1);

/// Returns `[positions, rotary_width]` cosines and sines of random angles.
Vector generate_frequencies(CaseGenerator& draw, int positions, int rotary_width, Real type);

/// A multiple of 64 up to `max_width`, or sometimes any even number.
int generate_width(CaseGenerator& draw, int max_width);

/// Any format that supports `width`.
oracle::BlockRowCodec generate_codec(CaseGenerator& draw, int width);

/// Rows of 512 values in a format that the sm90 kernel supports.
oracle::BlockRowCodec generate_sm90_codec(CaseGenerator& draw);

/// Values of up to about 0.3, whose magnitude differs between rows and between blocks of 32.
Vector generate_row(CaseGenerator& draw, int width);

/// One layer on shuffled pages. Its bytes start as 0xFF, which is NaN in every format.
struct BlockCache {
  oracle::BlockRowCodec codec;
  int page_size;
  int sequences;
  int max_pages;
  int pages = sequences * max_pages;
  Ints page_table;
  Bytes data;
  Bytes scales;

  BlockCache(CaseGenerator& draw, const oracle::BlockRowCodec& codec, int sequences, int capacity);

  /// Returns the physical index of a position, or -1 if it has no page.
  int find_slot(int sequence, int position) const;
  void set_row(int slot, oracle::Span values);
  Vector get_row(int slot) const;
};

template <class Exec>
struct GuardedCache {
  GuardedTensor<Exec, std::uint8_t, 4> data;
  GuardedTensor<Exec, std::uint8_t, 4> scales;
  PagedCache<Exec> view;

  GuardedCache(GuardedArguments<Exec>& guard, const BlockCache& cache)
      : data(guard(cache.data, cache.pages, 1, cache.page_size, cache.codec.get_data_bytes())),
        scales(guard(cache.scales, cache.pages, 1, cache.page_size, cache.codec.get_scale_bytes())),
        view{.storage = data,
             .page_table = guard(cache.page_table, cache.sequences, cache.max_pages),
             .format = std::array{CacheFormat::bf16, CacheFormat::fp8_ue8m0, CacheFormat::mxfp8, CacheFormat::nvfp4}.at(
                 static_cast<int>(cache.codec.format)),
             .latent_width = cache.codec.latent,
             .rotary_width = cache.codec.rotary,
             .scales = scales} {}

  /// Returns `cache` with the bytes that this copy has now.
  BlockCache read(BlockCache cache) const {
    cache.data = data.read();
    cache.scales = scales.read();
    return cache;
  }
};

}  // namespace winnow::test
