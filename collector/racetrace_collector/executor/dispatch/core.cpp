// The functions that Python calls. The core is one translation unit, so that its hot paths are inlined.
#include <utility>

#include "machine.h"

#include "recording.h"
#include "memory.h"
#include "calls.h"
#include "barriers.h"
#include "warp.h"
#include "scheduler.h"

template <class T> static int64_t expose(std::vector<T>& rows, void** data) {
  *data = rows.data();
  return rows.size();
}

#pragma GCC visibility push(default)
extern "C" {

Machine* rt_create(HostHandler host) {
  auto* machine = new Machine;
  machine->host = host;
  return machine;
}

void rt_destroy(Machine* machine) { delete machine; }

void rt_map(Machine* machine, const Region* region) { machine->regions[region->end] = *region; }

void rt_unmap(Machine* machine, int64_t end) {
  machine->regions.erase(end);
  ++machine->region_version;
}

Program* rt_load(Machine* machine, const ProgramSpec* spec) {
  return machine->programs.emplace_back(new Program{*spec, std::vector<Recent>(spec->slots)}).get();
}

Progress* rt_start(Machine* machine, Program* program, const LaunchSpec* launch) {
  machine->program = program;
  machine->launch = *launch;
  machine->resident.clear();
  machine->spare.clear();
  machine->faults.clear();
  machine->next_block = machine->cursor = machine->slow_rounds = machine->status.blocks_done = 0;
  machine->steps_left = launch->max_steps;
  machine->stopped = false;
  return &machine->status;
}

int64_t rt_run(Machine* machine, int64_t row_limit) {
  try {
    return machine->run(row_limit);
  } catch (const std::bad_alloc&) {
    return Status::OUT_OF_MEMORY;
  }
}

int64_t rt_buffered_rows(Machine* machine) { return machine->buffered_rows(); }

int64_t rt_rows(Machine* machine, int64_t table, void** data) {
  switch (table) {
    case Table::GLOBAL_ACCESSES: return expose(machine->accesses[Space::GLOBAL], data);
    case Table::SHARED_ACCESSES: return expose(machine->accesses[Space::SHARED], data);
    case Table::SYNCS: return expose(machine->syncs, data);
    case Table::UNUSED_LOADS: return expose(machine->unused, data);
    case Table::FAULTS: return expose(machine->faults, data);
    case Table::PATTERN_ENDS: return expose(machine->pattern_ends, data);
    case Table::OFFSETS: return expose(machine->offsets, data);
    case Table::SITES: return expose(machine->sites, data);
    default: return expose(machine->contexts, data);
  }
}

// Patterns are forgotten with the rows, which bounds memory and keeps each part's patterns in that part.
void rt_clear_rows(Machine* machine) {
  machine->first_pattern += machine->pattern_ends.size();
  for (auto& rows : machine->accesses) rows.clear();
  machine->syncs.clear();
  machine->unused.clear();
  machine->pattern_ends.clear();
  machine->offsets.clear();
}
}
