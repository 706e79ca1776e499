// Appends facts to the row buffers, which Python drains into the trace.
#pragma once

#include <algorithm>
#include <cstring>

#include "machine.h"

inline int Machine::site(const Group& group) {
  Recent& recent = program->recent[at(group).slot];
  if (recent.context != group.context) {
    Site key{program->spec.first_instruction + group.pc, contexts[group.context].reported};
    auto [entry, fresh] = site_ids.try_emplace({key.instruction, key.context}, (int)sites.size());
    if (fresh) sites.push_back(key);
    recent.context = group.context;
    recent.site = entry->second;
  }
  return recent.site;
}

// The index is a direct-mapped cache: a collision stores a pattern twice, which costs space but is never wrong.
int64_t Machine::intern_pattern(const int64_t* values, Mask mask, int64_t base) {
  int64_t packed[LANES];
  int count = 0;
  uint64_t hash = 0;
  EACH_LANE(lane, mask) {
    packed[count] = values[lane] - base;
    hash = (hash + packed[count++] + 1) * 0x9E3779B97F4A7C15ull;
  }
  pattern_index.resize(1 << 16);
  int32_t& known = pattern_index[hash >> 48];
  if (known < (int)pattern_ends.size()) {
    int start = known ? pattern_ends[known - 1] : 0;
    if (pattern_ends[known] - start == count && !memcmp(&offsets[start], packed, count * 8)) return first_pattern + known;
  }
  known = pattern_ends.size();
  offsets.insert(offsets.end(), packed, packed + count);
  pattern_ends.push_back(offsets.size());
  return first_pattern + known;
}

void Machine::record_sync(Warp& warp, const Group& group, Mask mask, int kind, int64_t object, int64_t phase, int count,
                          int64_t operand) {
  syncs.push_back({seq++, launch.launch, warp.block->index, (int8_t)warp.index, warp.block->epoch, site(group), mask,
                   (int8_t)kind, object, phase, count, operand});
}

// One row for each site and kind in a launch: the first occurrence, and how many threads there were in all.
// In the first block that is stuck, each warp has rows of its own, so that a report can say who waits where.
void Machine::record_fault(Warp& warp, const Group& group, Mask mask, int kind, int space, uint64_t address,
                           int64_t expected, int64_t actual) {
  int where = site(group);
  auto stuck = std::find_if(faults.begin(), faults.end(), [](FaultRow& row) { return row.kind == FaultKind::STUCK; });
  bool apart = kind == FaultKind::STUCK && stuck != faults.end() && stuck->block == warp.block->index;
  for (FaultRow& row : faults)
    if (row.site == where && row.kind == kind && !apart) {
      row.threads += lane_count(mask);
      return;
    }
  faults.push_back({seq++, launch.launch, warp.block->index, (int8_t)warp.index, warp.block->epoch, where, mask,
                    (int8_t)kind, (int8_t)space, address, expected, actual, lane_count(mask)});
}

// Adds the lanes whose numbers differ from one of these only in the bits of `spread`.
inline Mask spread_lanes(Mask lanes, int spread) {
  constexpr Mask WITHOUT_BIT[] = {0x55555555, 0x33333333, 0x0f0f0f0f, 0x00ff00ff, 0x0000ffff};
  EACH_LANE(bit, spread) lanes |= (lanes & WITHOUT_BIT[bit]) << (1 << bit) | (lanes & ~WITHOUT_BIT[bit]) >> (1 << bit);
  return lanes;
}

// The list holds, for each load: its pc, the number of its uses, and the uses. The low half of each is an index
// into `executed`, and the high half is its spread.
void Machine::record_unused_loads(Warp& warp) {
  for (const int64_t* load = program->operands() + program->spec.loads; load[0] >= 0; load += 2 + load[1]) {
    Mask dropped = warp.executed[2 * program->code()[load[0]].slot];
    for (const int64_t* use = load + 2; dropped && use < load + 2 + load[1]; ++use)
      dropped &= ~spread_lanes(warp.executed[(uint32_t)*use], *use >> 32);
    if (dropped)
      unused.push_back({launch.launch, warp.block->index, (int8_t)warp.index,
                        program->spec.first_instruction + (int)load[0], dropped});
  }
}
