// Region attention on sm80 and later: block-sparse split-KV FlashAttention with mma.sync. `Shared` has the parameters.
// Sixteen heads have a low arithmetic intensity, so the kernel maximizes the loads in flight: each of 4 warps has its
// own tiles of 16 keys and its own cp.async pipeline, and they merge in the epilogue. With several head blocks, warp w
// takes block w % `team_blocks`, and each `team_blocks` consecutive warps share their tiles.
#include "launch/launch.hpp"

#include "attention/region/sm80/epilogue.hpp"
#include "attention/region/sm80/row_group_kernel.hpp"
#include "attention/region/sm80/warp.hpp"

namespace winnow::detail {
namespace region_sm80 {

template <class Shared>
struct Kernel {
  static constexpr int threads = warps * 32;
  static constexpr int teams_per_sm = 2;
  static constexpr bool waits_for_primary_kernel = true;

  RegionAttention attention;

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    auto& shared = *reinterpret_cast<Shared*>(team.scratch());
    const RegionWork work = attention.get_work(team.league_rank());
    QueryStager<Shared, Team> queries(team, attention, work);
    TilePipeline<Shared, Team> pipeline(team, attention, work, shared);
    if (work.group >= attention.source.cache.groups) return;  // Never true; keeps the divisions before the wait.
    team.wait_for_primary_kernel();
    if (attention.is_pending != nullptr && attention.get_pending_flag(work) == 0) return;
    queries.load();
    pipeline.start();
    queries.store(shared);
    team.barrier();

    WarpAttention<Shared, Team> warp(team);
    const float scale = attention.scale * pipeline.get_query().scales.key * log2_e;
    warp.load_queries(shared, scale);
    if (attention.team_blocks == 1) [[likely]] {
      WINNOW_UNROLL_BY(1)
      for (; !pipeline.empty(); pipeline.pop()) warp.attend(pipeline.front(), attention.source.cache.key_bytes());
    } else {
      distribute_queries(team, attention, shared, warp, scale, 1,
                         [&](int block) { return work.get_block_work(block); });
      attend_shared_tiles(team, shared, work, pipeline, warp);
    }
    warp.store_partials(shared);
    team.barrier();
    WINNOW_UNROLL_BY(1)
    for (int block = 0; block < attention.team_blocks; ++block) {
      merge_warps(team, attention, shared, block, work.get_block_work(block), pipeline.get_query());
    }
  }

 private:
  template <class Team>
  WINNOW_DEVICE void attend_shared_tiles(const Team& team, Shared& shared, const RegionWork& work,
                                         TilePipeline<Shared, Team>& pipeline,
                                         WarpAttention<Shared, Team>& warp) const {
    const int first_warp = team.warp() - attention.get_warp_block(team.warp());
    const bool has_heads = work.get_block_work(attention.get_warp_block(team.warp())).first_head < attention.heads;
    WINNOW_UNROLL_BY(1)
    for (; !pipeline.all_empty(); pipeline.pop()) {
      const StagedTile<Shared> warp_tile = pipeline.front();
      if (team.lane() == 0) shared.valid[team.warp()] = warp_tile.valid;
      team.barrier();
      WINNOW_UNROLL_BY(1)
      for (int i = 0; i < attention.team_blocks; ++i) {
        const std::uint32_t address =
            warp_tile.address + (first_warp + i - team.warp()) * int{sizeof(shared.warp_buffers[0])};
        const StagedTile<Shared> tile{address, shared.valid[first_warp + i]};
        if (team.ballot(has_heads && tile.has_valid_key()) != 0) warp.attend(tile, attention.source.cache.key_bytes());
      }
      team.barrier();
    }
  }
};

/// Calls `visit` with the `std::type_identity` of the shared-memory layout for `source` and `device`.
template <class Visit>
void with_shared(const RegionSource& source, const Device& device, const Visit& visit) {
  const KvRows& cache = source.cache;
  const auto with_pages = [&]<class Stored, int Width>(Stored /*value*/, std::integral_constant<int, Width> /*width*/) {
    // Devices from sm_80 on grant a team at least 99 KB. Where two tiles for each warp exceed that, one fits.
    if constexpr (sizeof(Shared<Stored, Width, true>) > 99 * 1024) {
      if (sizeof(Shared<Stored, Width, true>) > device.max_scratch_bytes) {
        return visit(std::type_identity<Shared<Stored, Width, false, 1>>{});
      }
    }
    if (1 << get_segment_shift(source) == n_block_keys) return visit(std::type_identity<Shared<Stored, Width, true>>{});
    visit(std::type_identity<Shared<Stored, Width, false>>{});
  };
  const auto with_width = [&](auto stored) {
    if (cache.width <= 64) return with_pages(stored, std::integral_constant<int, 64>{});
    if (cache.width <= 128) return with_pages(stored, std::integral_constant<int, 128>{});
    if (cache.width <= 192) return with_pages(stored, std::integral_constant<int, 192>{});
    with_pages(stored, std::integral_constant<int, max_sm80_width>{});
  };
  if (cache.type == KvType::bf16) return with_width(bfloat16{});
  if (cache.type == KvType::f16) return with_width(float16{});
  with_width(float8_e4m3{});
}

}  // namespace region_sm80

TeamShape get_sm80_team_shape(const RegionSource& source, const Device& device) {
  TeamShape team{};
  region_sm80::with_shared(source, device, [&]<class Shared>(std::type_identity<Shared> /*type*/) {
    team = {sizeof(Shared), region_sm80::Kernel<Shared>::teams_per_sm, region_sm80::warps, region_sm80::warps};
    if constexpr (region_sm80::can_share_regions<Shared>) {
      using Group = region_sm80::RowGroupShared<typename Shared::Stored, Shared::width>;
      team.can_share_regions = 1 << region_sm80::get_segment_shift(source) >= Group::slot_keys &&
                               team.max_resident * sizeof(Group) <= device.max_scratch_bytes;
    }
  });
  return team;
}

template <class Exec>
void launch_sm80_region_attention(const Call<Exec>& call, const RegionAttention& attention) {
  region_sm80::with_shared(attention.source, call.device(), [&]<class Shared>(std::type_identity<Shared> /*type*/) {
    if constexpr (region_sm80::can_share_regions<Shared>) {
      using Group = region_sm80::RowGroupShared<typename Shared::Stored, Shared::width>;
      if (attention.shares_regions) {
        const auto launch_groups = [&](const auto& kernel) {
          launch(call, "winnow::region_attention::row_groups",
                 {attention.get_teams_per_split() / group_rows, sizeof(Group)}, kernel);
        };
        if constexpr (Shared::width == max_sm80_width) {
          if (attention.heads <= region_sm80::max_transposed_heads)
            return launch_groups(region_sm80::RowGroupKernel<Group, true>{attention});
        }
        return launch_groups(region_sm80::RowGroupKernel<Group, false>{attention});
      }
    }
    launch(call, "winnow::region_attention", {attention.get_teams_per_split() * attention.split_count, sizeof(Shared)},
           region_sm80::Kernel<Shared>{attention});
  });
}

WINNOW_INSTANTIATE_SIMT(launch_sm80_region_attention)

}  // namespace winnow::detail
