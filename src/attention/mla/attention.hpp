// The parameters and plan of sparse MLA, between its entry points and its kernels.
#pragma once

#include <winnow/mla.hpp>

#include <span>

#include "attention/common/merge.hpp"
#include "attention/mla/converted_rows.hpp"
#include "attention/mla/token_groups.hpp"

namespace winnow::detail {

inline constexpr int specialized_latent = 512;
inline constexpr int specialized_rotary = 64;
inline constexpr int portable_block_heads = 32;

/// Returns the heads of a team of the portable kernel. A GPU's scratch holds fewer queries beside the widest rows.
WINNOW_INLINE int get_portable_block_heads(const RowLayout& layout, bool is_simt) {
  return is_simt && layout.latent + layout.rotary > 1536 ? portable_block_heads / 2 : portable_block_heads;
}

struct CompressedInputs;

/// The parameters of every MLA attention kernel.
struct Attention {
  Strided<const bfloat16, 3> q;
  KeySource keys;
  AttentionOutput output;
  int tokens = 0;
  int heads = 0;
  float scale = 1;
  bool fp8_products = false;
  std::span<const std::uint8_t> read_next{};  // By the dependent kernel. It is 16-byte aligned.
  SplitRange* token_splits = nullptr;         // Under stream-K, the kernel writes them for the merge.
  TokenGroups groups{};                       // Present if each token of this launch is a group.
  const std::int32_t* filter = nullptr;       // Optional: the launch skips each token whose entry is 0.
  LaunchPredicate predicate{};                // Applies to every launch of the sm90 path.
  /// Present for compressed attention. It is in host memory, so a kernel has its own copy.
  const CompressedInputs* compressed = nullptr;

  [[nodiscard]] WINNOW_INLINE int get_head_count(int token) const {
    return groups ? min(heads, groups.total_heads - token * heads) : heads;
  }

  /// Returns the parameters of `count` tokens from `first` on.
  [[nodiscard]] Attention slice(int first, int count) const {
    Attention rest = *this;
    rest.tokens = count;
    rest.keys.first_token += first;
    rest.q.data = q.at(first);
    rest.output.values.bytes.data = output.values.bytes.at(0, first);
    if (output.lse) rest.output.lse.data = output.lse.at(0, first);
    return rest;
  }
  [[nodiscard]] int get_row_width() const { return keys.cache.layout.latent + keys.cache.layout.rotary; }
  [[nodiscard]] int get_value_width() const { return compressed ? get_row_width() : keys.cache.layout.latent; }
  [[nodiscard]] bool has_specialized_widths() const {
    const RowLayout& layout = keys.cache.layout;
    return !compressed && layout.latent == specialized_latent && layout.rotary == specialized_rotary &&
           !layout.has_block_scales();
  }
  [[nodiscard]] bool has_aligned_inputs() const { return rows_aligned(keys.cache.storage, 16) && rows_aligned(q, 16); }
  [[nodiscard]] bool fits_sm80_kernel() const {
    return has_specialized_widths() && has_aligned_inputs() && !keys.biases && !fp8_products;
  }
};

struct AttentionPlan {
  Path path = Path::portable;
  int block_heads = 0;  // The heads of one team.
  int split_count = 1;
  int split_length = 0;
  bool in_cluster = false;   // A token's splits are merged in distributed shared memory.
  bool is_stream_k = false;  // `split_count` counts stream-K partitions.

  /// An optional first launch for the tokens that fill whole waves. The members above then apply to the remainder.
  struct FullWaves {
    int tokens = 0;
    int block_heads = 0;
    int split_count = 1;  // In a cluster.
  } full_waves{};
  SharingPlan sharing{};    // For the tokens of `full_waves`, which may then be all.
  int converted_pages = 0;  // For the same tokens: the capacity of `ConvertedRows`, or 0 without a conversion.

  [[nodiscard]] FullWaves get_first_launch(int tokens) const {
    return full_waves.tokens > 0 ? full_waves : FullWaves{tokens, block_heads, split_count};
  }
};

/// The workspace of a plan.
struct PartialResults {
  PartialResults() = default;
  PartialResults(Arena& workspace, const Attention& attention, const AttentionPlan& plan);
  AttentionOutput output{};  // Null if the plan needs none.
  SplitRange* token_splits = nullptr;
  TokenGroups groups{};
  ConvertedRows converted_rows{};
};

/// Checks the keys of `tokens` queries. `batch` is absent for physical indices.
template <class Exec>
KeySource validate_keys(const Call<Exec>& call, const PagedCache<Exec>& cache, const SparseIndices<Exec>& keys,
                        const RaggedBatch<Exec>* batch, const Mask<Exec>& mask, std::int64_t tokens,
                        std::int64_t heads);

/// Returns the first requirement of the sm90 kernels that the caches violate, or nullptr.
const char* find_sm90_cache_reason(const Attention& attention);
/// The same for the whole call.
const char* find_mla_sm90_reason(const Device& device, const Attention& attention);

/// Chooses the kernel and the split. It reads the sizes, the cache and the alignment of `q`.
AttentionPlan plan_attention(const Checks& checks, const Device& device, const Attention& attention, Path path,
                             const Split& split);

/// Adds the conversion of FP8 rows to `plan` if that is profitable. The call must have no `predicate`, and must not
/// follow a writer of the cache.
void plan_row_conversion(const Device& device, const Attention& attention, const Split& split, AttentionPlan& plan);

template <class Exec>
void run_attention(const Call<Exec>& call, Attention attention, const AttentionPlan& plan,
                   const PartialResults& partials);

/// Fills `groups` from the keys of `attention`, which has at most `groups.max_groups` of them.
template <class Exec>
void launch_key_unions(const Call<Exec>& call, const Attention& attention, const TokenGroups& groups);

/// The portable kernel's scratch for one team on a GPU.
std::size_t get_portable_scratch_bytes(const Attention& attention);
std::size_t get_compressed_scratch_bytes(const Attention& attention);

template <class Exec>
void launch_portable_attention(const Call<Exec>& call, const Attention& attention);

/// Replaces it if `attention.compressed` is present.
template <class Exec>
void launch_portable_compressed_attention(const Call<Exec>& call, const Attention& attention);

/// Replaces the portable kernel on a GPU if `attention.fits_sm80_kernel()`.
template <class Exec>
void launch_sm80_attention(const Call<Exec>& call, const Attention& attention);

}  // namespace winnow::detail
