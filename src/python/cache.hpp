// Python's RaggedBatch, PagedCache and IndexCache. They hold their arrays, and become the library's types for one call.
#pragma once

#include <winnow/cache.hpp>
#include <winnow/index_cache.hpp>

#include "module.hpp"

namespace winnow::python {

struct AnyBatch {
  Input input_row_offsets;
  Input cache_lengths;
  std::int64_t max_context_length;

  template <class Exec>
  RaggedBatch<Exec> on(const Context<Exec>& /*ctx*/, Access access = Access::read) const {
    return {Argument{"input_row_offsets", input_row_offsets}, Argument{"cache_lengths", cache_lengths, access},
            max_context_length};
  }
};

struct AnyCache {
  Input storage;
  OptionalInput page_table;
  CacheFormat format;
  int layer;
  float scale;
  int latent_width;
  int rotary_width;
  OptionalInput scales;

  template <class Exec>
  PagedCache<Exec> on(const Context<Exec>& /*ctx*/, Access access = Access::read) const {
    return {Argument{"storage", storage, access},
            Argument{"page_table", page_table},
            format,
            layer,
            scale,
            latent_width,
            rotary_width,
            scales ? Argument{"scales", *scales, access} : Argument{"scales", scales}};
  }
};

struct AnyIndexCache {
  Input codes;
  OptionalInput scales;
  Input page_table;
  OptionalInput block_scales;

  template <class Exec>
  IndexCache<Exec> on(const Context<Exec>& /*ctx*/, Access access = Access::read) const {
    const auto make_optional = [&](const char* name, const OptionalInput& array) {
      return array ? Argument{name, *array, access} : Argument{name, array};
    };
    return {Argument{"cache.codes", codes, access}, make_optional("cache.scales", scales),
            Argument{"cache.page_table", page_table}, make_optional("cache.block_scales", block_scales)};
  }
};

}  // namespace winnow::python
