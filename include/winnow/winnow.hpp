// Winnow: Kokkos kernels for sparse LLM inference.
#pragma once

#include <winnow/attention.hpp>
#include <winnow/batch.hpp>
#include <winnow/cache.hpp>
#include <winnow/configuration.hpp>
#include <winnow/context.hpp>
#include <winnow/error.hpp>
#include <winnow/frequency.hpp>
#include <winnow/frequency_data.hpp>
#include <winnow/index_cache.hpp>
#include <winnow/index_mask.hpp>
#include <winnow/kv_cache.hpp>
#include <winnow/masks.hpp>
#include <winnow/mla.hpp>
#include <winnow/mla_decode.hpp>
#include <winnow/page_allocator.hpp>
#include <winnow/per_row.hpp>
#include <winnow/prefill.hpp>
#include <winnow/prefill_plan.hpp>
#include <winnow/random.hpp>
#include <winnow/sampling.hpp>
#include <winnow/selection.hpp>
#include <winnow/tensor.hpp>
#include <winnow/tile_map.hpp>
#include <winnow/top_k.hpp>
#include <winnow/types.hpp>
