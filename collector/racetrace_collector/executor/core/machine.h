// The state of the dispatch core. The core decides who runs and where an address leads;
// what an opcode computes is in its handler, which is generated from Python.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <new>
#include <set>
#include <tuple>
#include <vector>

#include "abi.h"
#include "columns.h"

using Mask = uint32_t;
constexpr int LANES = 32;
constexpr int BARRIERS = 16;

// `lanes` holds each lane's host address for a memory access, or its member mask for a collective.
// A store returns the lanes that left memory as it was.
using Handler = Mask (*)(char* registers, const int64_t* operands, Mask mask, const int64_t* lanes);
// Returns nonzero to stop the launch.
using HostHandler = int (*)(HostCall*);

inline int first_lane(Mask mask) { return __builtin_ctz(mask); }
inline int lane_count(Mask mask) { return __builtin_popcount(mask); }
#define EACH_LANE(lane, mask) for (Mask rest_ = (mask), lane; rest_ && (lane = first_lane(rest_), true); rest_ &= rest_ - 1)

// Zeroed on demand by the system, so that untouched registers and stacks cost nothing.
struct Pages {
  char* raw;
  char* data;
  explicit Pages(size_t bytes) : raw((char*)calloc(bytes + 64, 1)), data(raw + (-(uintptr_t)raw & 63)) {
    if (!raw) throw std::bad_alloc();
  }
  Pages(const Pages&) = delete;
  ~Pages() { free(raw); }
};

enum class State : uint8_t { READY, YIELDED, AT_BARRIER, AT_COLLECTIVE, AWAITING_SIGNAL };

// Lanes of one warp that are at the same instruction, by the same call path.
struct Group {
  Mask mask;
  int pc, context;
  State state;
  uint64_t spin_signature, spin_progress;
  int patience;  // for its next call to Python
};

struct Block;
struct Cluster;

struct Warp {
  Block* block;
  int index;
  Mask live;    // not exited
  Mask parked;  // live, but stopped for good by a fault
  Mask in_cluster_round;  // arrived at the cluster barrier, which has not completed since
  Mask ever_in_cluster_round;
  int group_count;
  Group groups[LANES + 1];
  int arrived_at;     // the barrier that counts this warp as waiting, or -1
  uint64_t touched;   // a hash of the addresses accessed in this turn of a loop
  int64_t starved;    // steps for which some ready lanes have not run
  Pages registers, local;
  std::vector<Mask> executed;  // two for each slot: the lanes that ran it, and those that reached it

  Warp(const ProgramSpec& spec)
      : registers(spec.register_bytes), local((size_t)spec.stack_bytes * LANES), executed(2 * spec.slots) {}
  template <class T> T* reg(int64_t offset) { return (T*)(registers.data + offset); }
  int64_t read(const Value& v, int lane) {
    if (v.width == 0) return v.value;
    return v.width == 4 ? reg<uint32_t>(v.value)[lane] : reg<int64_t>(v.value)[lane];
  }
};

struct Barrier {
  int64_t phase;
  int warps;       // arrivals in this phase
  int expected;    // warps, or 0 for the whole block
  int reducing;    // arrivals by bar.red
  Mask announced;  // warps that arrived without waiting
};

struct Block {
  Cluster* cluster;
  int index, rank, epoch;
  int live_warps;
  Barrier barriers[BARRIERS];
  std::vector<std::unique_ptr<Warp>> warps;
  char reserved[Layout::RESERVED_END - Layout::RESERVED_START];  // the driver's shared memory
};

// The unit of scheduling. In a launch without clusters it is one block.
struct Cluster {
  int index;
  int64_t phase;   // of the cluster barrier
  int timeouts;    // rounds in a row in which nothing happened but that waits timed out
  bool signalled;  // something happened that lanes may be waiting for
  std::vector<Block> blocks;
  std::vector<char> shared;  // one block's after another
  std::vector<Warp*> turns;  // its warps, in the order in which they run
};

#define EACH_WARP(warp, cluster) \
  for (Block& block_ : (cluster).blocks) \
    for (auto& warp : block_.warps)
#define EACH_GROUP_IN(wanted, group, warp) \
  for (Group *group = (warp).groups, *end_ = group + (warp).group_count; group < end_; ++group) \
    if (group->mask && group->state == (wanted))

// What an instruction did last time, which is nearly always what it does next.
struct alignas(64) Recent {
  int64_t offsets[LANES];  // from the first active lane; 0 for inactive lanes
  int64_t low, high, bits;
  int64_t pattern = -1;
  Mask mask = 0;
  int context = -1, site = -1;
  Region region{};
  uint64_t region_version = 0;
};

struct Program {
  ProgramSpec spec;
  std::vector<Recent> recent;
  const Instruction* code() const { return (const Instruction*)spec.code; }
  const int64_t* operands() const { return (const int64_t*)spec.operands; }
  const Function* functions() const { return (const Function*)spec.functions; }
};

struct Machine {
  HostHandler host;
  std::map<int64_t, Region> regions;  // by end address
  uint64_t region_version = 1;
  std::vector<std::unique_ptr<Program>> programs;

  // Recording.
  int64_t seq = 0, first_pattern = 0;
  Columns<AccessRow> accesses[3];  // by space, so that a query for one space can skip the other
  Columns<AccessRow> constant_reads;
  std::set<std::tuple<int, int64_t, int64_t>> constants_read;  // the site, base and pattern of each, in this launch and part
  Columns<SyncRow> syncs;
  Columns<UnusedRow> unused;
  std::vector<FaultRow> faults;
  std::vector<int32_t> pattern_ends, pattern_index;
  std::vector<int64_t> offsets;
  std::vector<Site> sites;
  std::vector<Context> contexts{{-1, -1, 0}};
  std::map<std::pair<int, int>, int> site_ids, context_ids;

  // The running launch.
  Program* program = nullptr;
  LaunchSpec launch{};
  Progress status{};
  std::vector<std::unique_ptr<Cluster>> resident, spare;
  Warp* calling_warp = nullptr;  // during a call to Python
  Group calling_group{};
  int64_t next_cluster = 0, steps_left = 0;
  std::vector<int64_t> wave;  // the clusters that are next to start, the first at the back
  uint64_t random = 0;
  uint64_t progress = 0;  // counts changes to memory that another thread could be waiting for
  uint64_t moves = 0;     // counts barriers passed, exits and preemptions
  size_t cursor = 0;
  uint64_t round_progress = 0;
  int slow_rounds = 0;
  bool stopped = false;
  bool uses_reserved = false;  // the kernel asks where the driver's shared memory is

  int threads() const { return launch.block[0] * launch.block[1] * launch.block[2]; }
  int cluster_size() const { return launch.cluster[0] * launch.cluster[1] * launch.cluster[2]; }
  int64_t clusters() const { return (int64_t)launch.grid[0] * launch.grid[1] * launch.grid[2] / cluster_size(); }
  size_t buffered_rows() const {
    return accesses[0].count + accesses[1].count + accesses[2].count + constant_reads.count + syncs.count + unused.count +
           offsets.size() / 8;
  }
  const Instruction& at(const Group& group) const { return program->code()[group.pc]; }
  Mask invoke(Warp& warp, const Instruction& in, Mask mask, const int64_t* lanes) {
    return ((Handler)in.handler)(warp.registers.data, program->operands() + in.operands, mask, lanes);
  }

  // recording.h
  int site(const Group&);
  int64_t intern_pattern(const int64_t* values, Mask, int64_t base);
  void record_sync(Warp&, const Group&, Mask, int kind, int64_t object = 0, int64_t phase = 0, int count = 0,
                   int64_t operand = 0);
  void record_fault(Warp&, const Group&, Mask, int kind, int space = 0, uint64_t address = 0, int64_t expected = 0,
                    int64_t actual = 0);
  void record_unused_loads(Warp&);
  // memory.h
  Region locate(Warp&, const Instruction&, Recent&, int64_t address);
  Mask access(Warp&, const Group&, const Instruction&, Mask);
  Mask check_alignment(Warp&, const Group&, const Instruction&, Mask);
  // calls.h
  int enter_context(int parent, int pc);
  void call(Warp&, int group, Mask);
  void leave(Warp&, int group, Mask);
  // barriers.h
  void arrive(Warp&);
  void complete(Block&, int id);
  void run_collective(Warp&, const Group&, Mask, Mask present);
  void meet(Warp&, bool force);
  bool unstick(Block&);
  void record_stuck(Block&);
  // clusters.h
  int block_of(int64_t cluster, int rank) const;
  void finish_cluster_round(Cluster&);
  bool pass_cluster_wait(Warp&, Group&, Mask);
  void call_host(Warp&, int group, Mask);
  bool wake(Cluster&, int patience);
  bool unstick(Cluster&);
  // warp.h
  void retire(Warp&, int group, Mask, bool park);
  void branch_by_table(Warp&, int group, Mask);
  int64_t run_group(Warp&, int group, int limit, int64_t budget);
  void run_warp(Warp&);
  // scheduler.h
  template <class T> void arrange(std::vector<T>&);
  int64_t take_cluster();
  void start_warp(Warp&, Block&, int index);
  void admit();
  bool run_cluster(Cluster&);
  size_t clusters_to_admit();
  int run(size_t row_limit);
};

// Moves `mask` out of a group into one of its own, unless it is the whole group.
inline Group& split(Warp& warp, int group, Mask mask) {
  Group& whole = warp.groups[group];
  if (whole.mask == mask) return whole;
  Group& part = warp.groups[warp.group_count++] = whole;
  whole.mask &= ~mask;
  part.mask = mask;
  return part;
}
