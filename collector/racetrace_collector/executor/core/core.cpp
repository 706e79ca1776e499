// The functions that Python calls. The core is one translation unit, so that its hot paths are inlined.
#include "barriers.h"
#include "calls.h"
#include "clusters.h"
#include "machine.h"
#include "memory.h"
#include "recording.h"
#include "scheduler.h"
#include "warp.h"

template <class T> static Rows expose(std::vector<T>& rows) { return {(int64_t)rows.data(), (int64_t)rows.size(), 0}; }

template <class T> static Rows expose(Columns<T>& rows) {
  return {(int64_t)rows.filling.data.get(), (int64_t)rows.count, (int64_t)rows.filling.capacity};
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
  machine->wave.clear();
  machine->constants_read.clear();
  machine->random = launch->seed * 0xD1342543DE82EF95ull + launch->launch;
  machine->next_cluster = machine->cursor = machine->slow_rounds = machine->status.blocks_done = 0;
  machine->steps_left = launch->max_steps;
  machine->stopped = machine->uses_reserved = false;
  return &machine->status;
}

int64_t rt_run(Machine* machine, int64_t row_limit) {
  try {
    return machine->run(row_limit);
  } catch (const std::bad_alloc&) {
    return Status::OUT_OF_MEMORY;
  }
}

// The next five serve a call to Python. `part` picks the step, from the calling one on, that stands for the row.
static Group calling(Machine* machine, int64_t part) {
  Group group = machine->calling_group;
  group.pc += part;
  return group;
}

int64_t rt_site(Machine* machine, int64_t part) { return machine->site(calling(machine, part)); }

// The rows of one operation share their `seq`.
void rt_access(Machine* machine, int64_t part, int64_t seq, int64_t mask, int64_t space, int64_t allocation, int64_t base,
               int64_t pattern) {
  Warp& warp = *machine->calling_warp;
  machine->accesses[space].push_back({seq, machine->launch.launch, warp.block->index, (int8_t)warp.index, warp.block->epoch,
                                      machine->site(calling(machine, part)), (Mask)mask, (int8_t)space, (int)allocation,
                                      base, pattern, 0});
  ++machine->progress;
}

// Returns the row's `seq`.
int64_t rt_sync(Machine* machine, int64_t part, int64_t mask, int64_t kind, int64_t object, int64_t phase, int64_t count,
                int64_t operand) {
  machine->record_sync(*machine->calling_warp, calling(machine, part), mask, kind, object, phase, count, operand);
  return machine->seq - 1;
}

void rt_fault(Machine* machine, int64_t mask, int64_t kind, int64_t space, int64_t address, int64_t expected, int64_t actual) {
  machine->record_fault(*machine->calling_warp, machine->calling_group, mask, kind, space, address, expected, actual);
}

// Takes over a cluster that has not started. Returns its first block, or -1.
int64_t rt_cancel_cluster(Machine* machine) {
  if (machine->next_cluster == machine->clusters()) return -1;
  machine->status.blocks_done += machine->cluster_size();
  machine->steps_left = machine->launch.max_steps;
  return machine->block_of(machine->take_cluster(), 0);
}

int64_t rt_buffered_rows(Machine* machine) { return machine->buffered_rows(); }

void rt_rows(Machine* machine, int64_t table, Rows* rows) {
  switch (table) {
    case Table::GLOBAL_ACCESSES: *rows = expose(machine->accesses[Space::GLOBAL]); break;
    case Table::SHARED_ACCESSES: *rows = expose(machine->accesses[Space::SHARED]); break;
    case Table::TENSOR_ACCESSES: *rows = expose(machine->accesses[Space::TENSOR]); break;
    case Table::CONSTANT_READS: *rows = expose(machine->constant_reads); break;
    case Table::SYNCS: *rows = expose(machine->syncs); break;
    case Table::UNUSED_LOADS: *rows = expose(machine->unused); break;
    case Table::FAULTS: *rows = expose(machine->faults); break;
    case Table::PATTERN_ENDS: *rows = expose(machine->pattern_ends); break;
    case Table::OFFSETS: *rows = expose(machine->offsets); break;
    case Table::SITES: *rows = expose(machine->sites); break;
    default: *rows = expose(machine->contexts);
  }
}

void rt_clear_rows(Machine* machine, int64_t patterns_too) {
  for (auto& rows : machine->accesses) rows.start_afresh();
  machine->constant_reads.start_afresh();
  machine->constants_read.clear();
  machine->syncs.start_afresh();
  machine->unused.start_afresh();
  if (!patterns_too) return;
  machine->first_pattern += machine->pattern_ends.size();
  machine->pattern_ends.clear();
  machine->offsets.clear();
}
}
