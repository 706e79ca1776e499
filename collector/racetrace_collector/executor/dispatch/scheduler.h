// Decides which blocks are resident and which one runs. One block at a time keeps the caches warm;
// more are admitted only when those present seem to be waiting for them.

constexpr int64_t BLOCK_SLICE = 1 << 18;
constexpr int SLOW_ROUNDS = 8;

inline int axis_of(int linear, const int32_t* shape, int axis) {
  for (int a = 0; a < axis; ++a) linear /= shape[a];
  return linear % shape[axis];
}

void Machine::start_warp(Warp& warp, Block& block, int index) {
  int lanes = std::min(LANES, threads() - index * LANES);
  const Function& kernel = program->functions()[0];
  warp.block = &block;
  warp.index = index;
  warp.live = ~0u >> (LANES - lanes);
  warp.parked = warp.touched = warp.starved = 0;
  warp.arrived_at = -1;
  warp.group_count = 1;
  warp.groups[0] = {warp.live, kernel.entry, 0, State::READY, 0, ~0ull};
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
      case Source::WARP: uniform(index); break;
      case Source::MULTIPROCESSOR: uniform(block.index % launch.multiprocessors); break;
      case Source::BLOCK_AXIS: uniform(axis_of(block.index, launch.grid, special.value)); break;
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
    spare.push_back(std::make_unique<Block>());
    for (int i = 0; i < threads(); i += LANES) spare.back()->warps.push_back(std::make_unique<Warp>(program->spec));
  }
  Block& block = *resident.emplace_back(std::move(spare.back()));
  spare.pop_back();
  block.index = next_block++;
  block.epoch = 0;
  block.live_warps = block.warps.size();
  std::fill_n(block.barriers, BARRIERS, Barrier{});
  block.shared.assign(launch.shared_bytes, 0);
  for (int i = 0; i < block.live_warps; ++i) start_warp(*block.warps[i], block, i);
}

// Returns whether the block is over: finished, or stuck for good.
bool Machine::run_block(Block& block) {
  for (int64_t until = steps_left - BLOCK_SLICE; steps_left > until && !stopped;) {
    uint64_t before = moves + progress;
    for (auto& warp : block.warps) run_warp(*warp);
    if (!block.live_warps) return true;
    if (moves + progress != before) continue;
    for (auto& warp : block.warps) EACH_GROUP_IN(State::READY, group, *warp) return false;
    if (!stopped && !unstick(block)) return true;
  }
  return false;
}

// Runs until the launch ends or Python has something to do: drain the rows, or show progress.
int Machine::run(size_t row_limit) {
  int64_t blocks = (int64_t)launch.grid[0] * launch.grid[1] * launch.grid[2];
  for (int64_t until = status.clock + 16 * BLOCK_SLICE; status.clock < until;) {
    if (buffered_rows() >= row_limit) break;
    if (cursor >= resident.size()) {
      size_t more = resident.empty() ? 1 : progress == round_progress ? resident.size() : ++slow_rounds % SLOW_ROUNDS == 0;
      for (; more && next_block < blocks && (int)resident.size() < launch.max_resident; --more) admit();
      if (resident.empty()) return Status::DONE;
      if (cursor >= resident.size()) cursor = 0, round_progress = progress;
    }
    if (run_block(*resident[cursor])) {
      spare.push_back(std::move(resident[cursor]));
      resident.erase(resident.begin() + cursor);
      ++status.blocks_done;
      ++progress;
      slow_rounds = 0;
      steps_left = launch.max_steps;
      // With others waiting, the freed place is filled at once, so that a chain of waits moves on in one round.
      if (!resident.empty() && next_block < blocks && cursor == resident.size()) admit();
    } else {
      ++cursor;
    }
    if (stopped) return Status::STOPPED;
    if (steps_left <= 0) return Status::LIMIT;
  }
  return Status::PAUSED;
}
