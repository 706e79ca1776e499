// Decides which blocks are resident and which one runs. One block at a time keeps the caches warm;
// more are admitted only when those present seem to be waiting for them.
#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "clusters.h"
#include "machine.h"

constexpr int64_t BLOCK_SLICE = 1 << 18;
constexpr int SLOW_ROUNDS = 8;

// Seed 0 keeps the order, seed 1 reverses it, and any other shuffles it, in the same way on every machine.
template <class T> void Machine::arrange(std::vector<T>& items) {
  if (launch.seed == 1) std::reverse(items.begin(), items.end());
  for (size_t left = items.size(); launch.seed > 1 && left > 1; --left) {
    uint64_t mixed = random += 0x9E3779B97F4A7C15ull;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ull;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBull;
    std::swap(items[left - 1], items[(mixed ^ mixed >> 31) % left]);
  }
}

// The order changes only within one wave of as many as the device holds: a scan that waits for lower blocks counts on that.
int64_t Machine::take_cluster() {
  if (wave.empty()) {
    wave.resize(std::min<int64_t>(clusters() - next_cluster, std::max(1, launch.max_resident / cluster_size())));
    std::iota(wave.rbegin(), wave.rend(), next_cluster);
    arrange(wave);
  }
  ++next_cluster;
  int64_t index = wave.back();
  wave.pop_back();
  return index;
}

void Machine::start_warp(Warp& warp, Block& block, int index) {
  int lanes = std::min(LANES, threads() - index * LANES);
  const Function& kernel = program->functions()[0];
  warp.block = &block;
  warp.index = index;
  warp.live = ~0u >> (LANES - lanes);
  warp.parked = warp.in_cluster_round = warp.ever_in_cluster_round = warp.touched = warp.starved = 0;
  warp.arrived_at = -1;
  warp.group_count = 1;
  warp.groups[0] = {warp.live, kernel.entry, 0, State::READY, 0, ~0ull, Patience::WAIT};
  std::fill(warp.executed.begin(), warp.executed.end(), 0);
  std::fill_n(warp.reg<uint32_t>(Layout::FRAME_POINTER), LANES, Layout::FRAME_ALIGN);
  std::fill_n(warp.reg<uint32_t>(Layout::STACK_POINTER), LANES, Layout::FRAME_ALIGN + kernel.frame_bytes);
  for (int i = 0; i < launch.special_count; ++i) {
    const Special& special = ((const Special*)launch.specials)[i];
    auto fill = [&](auto value) {
      for (int lane = 0; lane < LANES; ++lane)
        if (special.width == 8) warp.reg<int64_t>(special.offset)[lane] = value(lane);
        else warp.reg<uint32_t>(special.offset)[lane] = value(lane);
    };
    auto uniform = [&](int64_t value) { fill([=](int) { return value; }); };
    switch (special.source) {
      case Source::CONSTANT: uniform(special.value); break;
      case Source::RESERVED_SHARED: uniform(special.value), uses_reserved = true; break;
      case Source::WARP: uniform(index); break;
      case Source::MULTIPROCESSOR: uniform(block.index % launch.multiprocessors); break;
      case Source::BLOCK_AXIS: uniform(axis_of(block.index, launch.grid, special.value)); break;
      case Source::CLUSTER_AXIS: uniform(axis_of(block.index, launch.grid, special.value) / launch.cluster[special.value]); break;
      case Source::RANK_AXIS: uniform(axis_of(block.rank, launch.cluster, special.value)); break;
      case Source::RANK: uniform((int64_t)block.rank << special.value); break;
      case Source::THREAD_AXIS: fill([&](int lane) { return axis_of(index * LANES + lane, launch.block, special.value); }); break;
      case Source::LANE: fill([](int lane) { return lane; }); break;
      case Source::LANE_BIT: fill([](int lane) { return 1ll << lane; }); break;
      case Source::LANES_BELOW: fill([&](int lane) { return (1ll << (lane + special.value)) - 1; }); break;
      case Source::LANES_FROM: fill([&](int lane) { return -1ll << (lane + special.value); }); break;
    }
  }
}

void Machine::admit() {
  if (spare.empty()) {
    Cluster& fresh = *spare.emplace_back(std::make_unique<Cluster>());
    fresh.blocks.resize(cluster_size());
    for (Block& block : fresh.blocks)
      for (int i = 0; i < threads(); i += LANES) block.warps.push_back(std::make_unique<Warp>(program->spec));
  }
  Cluster& cluster = *resident.emplace_back(std::move(spare.back()));
  spare.pop_back();
  cluster.index = take_cluster();
  cluster.phase = cluster.timeouts = cluster.signalled = 0;
  cluster.shared.assign(std::max(1, launch.shared_bytes * cluster_size()), 0);
  for (int rank = 0; rank < cluster_size(); ++rank) {
    Block& block = cluster.blocks[rank];
    block.cluster = &cluster;
    block.index = block_of(cluster.index, rank);
    block.rank = rank;
    block.epoch = 0;
    block.live_warps = block.warps.size();
    std::fill_n(block.barriers, BARRIERS, Barrier{});
    for (int i = 0; i < block.live_warps; ++i) start_warp(*block.warps[i], block, i);
    if (uses_reserved) memset(block.reserved, 0, sizeof block.reserved);
  }
  cluster.turns.clear();
  EACH_WARP(warp, cluster) cluster.turns.push_back(warp.get());
  arrange(cluster.turns);
}

// Returns whether the cluster is over: finished, or stuck for good.
bool Machine::run_cluster(Cluster& cluster) {
  for (int64_t until = steps_left - BLOCK_SLICE; steps_left > until && !stopped;) {
    uint64_t before = moves + progress;
    if (launch.seed > 1) arrange(cluster.turns);
    for (Warp* warp : cluster.turns) run_warp(*warp);
    if (std::none_of(cluster.blocks.begin(), cluster.blocks.end(), [](Block& block) { return block.live_warps; })) return true;
    if (std::exchange(cluster.signalled, false)) wake(cluster, Patience::WAIT), ++moves;
    if (moves + progress != before) {
      cluster.timeouts = 0;
      continue;
    }
    EACH_WARP(warp, cluster) EACH_GROUP_IN(State::READY, group, *warp) {
      wake(cluster, Patience::TIME_OUT);
      return false;
    }
    if (!stopped && !unstick(cluster)) return true;
  }
  return false;
}

// After a round. If nothing changed in it, those present are waiting for others, and their number doubles.
size_t Machine::clusters_to_admit() {
  if (resident.empty()) return 1;
  if (progress == round_progress) return resident.size();
  return ++slow_rounds % SLOW_ROUNDS == 0 ? 1 : 0;
}

// Runs until the launch ends or Python has something to do: drain the rows, or show progress.
int Machine::run(size_t row_limit) {
  for (int64_t until = status.clock + 16 * BLOCK_SLICE; status.clock < until;) {
    if (buffered_rows() >= row_limit) break;
    if (cursor >= resident.size()) {
      size_t more = clusters_to_admit();
      for (; more && next_cluster < clusters() && (int)resident.size() * cluster_size() < launch.max_resident; --more) admit();
      if (resident.empty()) return Status::DONE;
      if (cursor >= resident.size()) cursor = 0, round_progress = progress;
    }
    if (run_cluster(*resident[cursor])) {
      spare.push_back(std::move(resident[cursor]));
      resident.erase(resident.begin() + cursor);
      status.blocks_done += cluster_size();
      ++progress;
      slow_rounds = 0;
      steps_left = launch.max_steps;
      // With others waiting, the freed place is filled at once, so that a chain of waits moves on in one round.
      if (!resident.empty() && next_cluster < clusters() && cursor == resident.size()) admit();
    } else {
      ++cursor;
    }
    if (stopped) return Status::STOPPED;
    if (steps_left <= 0) return Status::LIMIT;
  }
  return Status::PAUSED;
}
