"""Seeded random kernels that use the engines. A wait is tried once and may time out, so none of them hangs."""

import random

DECLARATIONS = ".shared .align 128 .b8 tiles[8192]; .shared .align 8 .b64 bars[3];"
PRODUCT = 1 << 4 | 1 << 17 | 8 << 24  # 128 x 8, with floats out.
MAPS = ("%g+768", "%g+896")
WAIT = "mbarrier.try_wait.parity"


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.family = self.random.choice(["copies", "bulk", "bulk", "wgmma", "tensor", "tensor"])
        self.blocks = self.random.choice([1, 1, 2]) if self.family == "bulk" else 1
        self.cast = self.random.sample([0, 1, 32, 33], self.random.choice([1, 2, 2]))
        self.arrivals = [0] * 6

    def steps(self):
        own = {
            "copies": [self.copy, self.copy, self.copy_group, self.copy_group, self.matrix_load],
            "bulk": [self.bulk_load, self.bulk_load, self.bulk_store, self.bulk_group, self.fence, self.fence],
            "wgmma": [self.wgmma, self.wgmma_group, self.wgmma_group, self.fence, self.matrix_load],
            "tensor": [
                self.tensor_op,
                self.tensor_op,
                self.tensor_op,
                self.commit,
                self.transfer,
                self.tensor_wait,
                self.fence,
            ],
        }[self.family]
        steps = [*own, self.plain, self.plain, self.barrier, self.signal]
        return [step() for step in self.random.choices(steps, k=self.random.randrange(3, 12))]

    def program(self):
        setup = "setp.eq.u32 %p0, %t, 0;" + "".join(
            f" @%p0 mbarrier.init.shared.b64 [bars+{8 * i}], 1;" for i in range(3)
        )
        if self.family == "tensor":
            setup += "setp.lt.u32 %p0, %t, 32; @%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32;"
        lines = [setup, self.cluster_barrier(), "wgmma.fence.sync.aligned;" * (self.family == "wgmma")]
        lines += self.steps()
        return "\n".join(lines + [self.cluster_barrier()] * (self.random.random() < 0.6))

    def cluster_barrier(self):
        return "barrier.cluster.arrive; barrier.cluster.wait;" if self.blocks > 1 else "bar.sync 0;"

    def actor(self, block=None):
        block = self.random.randrange(self.blocks) if block is None else block
        return f"setp.eq.u32 %p0, %t, {self.random.choice(self.cast)}; setp.eq.and.u32 %p0, %b, {block}, %p0;"

    def warp(self):
        return f"shr.u32 %r5, %t, 5; setp.eq.u32 %p0, %r5, {self.random.choice(self.cast) // 32};"

    def offset(self):
        return self.random.choice([0, 0, 16, 4096])

    def address(self, register, name, offset, block):
        return f"mov.u32 {register}, {name}+{offset}; mapa.shared::cluster.u32 {register}, {register}, {block};"

    def plain(self):
        place = self.address("%r6", "tiles", self.offset() + 4, self.random.randrange(self.blocks))
        access = self.random.choice(["ld.shared::cluster.u32 %r1, [%r6]", "st.shared::cluster.u32 [%r6], %t"])
        return f"{self.actor()} {place} @%p0 {access};"

    def barrier(self):
        return self.random.choice(["bar.sync 0;", "bar.warp.sync -1;", self.cluster_barrier()])

    def fence(self):
        return f"{self.actor()} @%p0 fence.proxy.async;"

    def announced(self, arrival):
        """`arrival` on the barrier in %r7, of the block in %r8, usually followed by a wait for it."""
        number, block = self.random.randrange(3), self.random.randrange(self.blocks)
        text = f"{self.actor()} mov.u32 %r8, {block}; {self.address('%r7', 'bars', 8 * number, block)} {arrival}"
        phase = self.arrivals[2 * number + block]
        self.arrivals[2 * number + block] += 1
        order = self.random.choice(["acquire.cta", "acquire.cluster", "acquire.cluster", "relaxed.cta"])
        wait = f"\n{self.actor(block)} @%p0 {WAIT}.{order}.shared.b64 %p1, [bars+{8 * number}], {phase % 2};"
        return text + wait * (self.random.random() < 0.8)

    def signal(self):
        order = self.random.choice(["release.cta", "release.cluster", "release.cluster", "relaxed.cluster"])
        return self.announced(f"@%p0 mbarrier.arrive.{order}.shared::cluster.b64 _, [%r7];")

    def copy(self):
        return f"{self.actor()} @%p0 cp.async.ca.shared.global [tiles+{self.offset()}], [%g], 16;"

    def copy_group(self):
        if self.random.random() < 0.25:
            return self.announced("@%p0 cp.async.mbarrier.arrive.noinc.shared.b64 [%r7];")
        return self.group("cp.async.commit_group", "cp.async.wait_group", self.actor())

    def group(self, commit, wait, guard):
        parts = [f"@%p0 {commit};", f"@%p0 {wait} {self.random.choice([0, 0, 1])};"]
        return guard + "".join(part for part in parts if self.random.random() < 0.8)

    def matrix_load(self):
        return f"{self.warp()} @%p0 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r1}}, [tiles+{self.offset()}];"

    def bulk_load(self):
        return self.announced(
            f"{self.address('%r6', 'tiles', self.offset(), '%r8')}"
            "@%p0 mbarrier.arrive.expect_tx.relaxed.cluster.shared::cluster.b64 _, [%r7], 16;"
            "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r6], [%g], 16, [%r7];"
        )

    def bulk_store(self):
        target = self.random.choice([0, 256, 512])
        store = "cp.async.bulk.global.shared::cta.bulk_group"
        return f"{self.actor()} @%p0 {store} [%g+{target}], [tiles+{self.offset()}], 16;"

    def bulk_group(self):
        return self.group(
            "cp.async.bulk.commit_group", "cp.async.bulk.wait_group" + self.random.choice(["", ".read"]), self.actor()
        )

    def descriptor(self):
        start, strides = self.random.choice([0, 4096]), 8 << 16 | 16 << 32
        return f"mov.u64 %d1, tiles+{start}; shr.u64 %d1, %d1, 4; or.b64 %d1, %d1, {strides};"

    def wgmma(self):
        multiply = "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16"
        return f"{self.descriptor()} {multiply} {{%r10, %r11}}, %d1, %d1, 1, 1, 1, 0, 0;"

    def wgmma_group(self):
        return self.group("wgmma.commit_group.sync.aligned", "wgmma.wait_group.sync.aligned", "setp.eq.u32 %p0, 0, 0;")

    def tensor_op(self):
        first, second = self.random.sample([0, 8, 16], 2)
        operation = self.random.choice(
            [
                f"mma.cta_group::1.kind::f16 [{first}], %d1, %d1, {PRODUCT}, 1",
                f"mma.cta_group::1.kind::f16 [{first}], [{second}], %d1, {PRODUCT}, 1",
                f"cp.cta_group::1.128x256b [{first}], %d1",
                f"shift.cta_group::1.down [{first}]",
            ]
        )
        return f"{self.actor()} {self.descriptor()} @%p0 tcgen05.{operation};"

    def commit(self):
        return self.announced("@%p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%r7];")

    def transfer(self):
        place = f"[%r5+{self.random.choice([0, 8, 16])}]"
        operation = self.random.choice(
            [f"ld.sync.aligned.32x32b.x1.b32 {{%r1}}, {place}", f"st.sync.aligned.32x32b.x1.b32 {place}, {{%t}}"]
        )
        return f"{self.warp()} shl.b32 %r5, %r5, 21; @%p0 tcgen05.{operation};"

    def tensor_wait(self):
        return f"{self.warp()} @%p0 tcgen05.wait::{self.random.choice(['ld', 'st'])}.sync.aligned;"


class Fences(Generator):
    """Hands one buffer back and forth, with fences of every kind on both sides of a signal that may be relaxed."""

    def __init__(self, seed):
        super().__init__(seed)
        self.family = self.random.choice(["bulk", "bulk", "maps", "tensor"])
        self.blocks = 1 if self.family == "tensor" else 2
        self.thread, self.block = self.random.choice(self.cast), 0

    def steps(self):
        accesses, before, after = {
            "bulk": ([self.plain, self.bulk_load, self.awaited_store], self.shared_release, self.shared_acquire),
            "maps": ([self.edit_map, self.use_map], self.map_release, self.map_acquire),
            "tensor": ([self.committed_op, self.awaited_transfer], self.before_sync, self.after_sync),
        }[self.family]
        lines = [self.make_maps()] if self.family == "maps" else []
        for _ in range(self.random.choice([2, 3])):
            lines += [self.random.choice(accesses)(), before(), self.hand_over(), after()]
        return [*lines, self.random.choice(accesses)()]

    def actor(self, block=None):
        return f"setp.eq.u32 %p0, %t, {self.thread}; setp.eq.and.u32 %p0, %b, {self.block}, %p0;"

    def warp(self):
        return f"shr.u32 %r5, %t, 5; setp.eq.u32 %p0, %r5, {self.thread // 32};"

    def offset(self):
        return 0

    def announced(self, arrival):
        """The actor waits for its own arrival, on a barrier of its own block."""
        number = 1 + (self.thread >= 32)
        text = f"{self.actor()} mov.u32 %r8, {self.block}; {self.address('%r7', 'bars', 8 * number, self.block)}"
        return f"{text} {arrival}\n{self.wait(number, 'acquire.cta')}"

    def wait(self, number, order):
        self.arrivals[2 * number + self.block] += 1
        parity = 1 - self.arrivals[2 * number + self.block] % 2
        return f"{self.actor()} @%p0 {WAIT}.{order}.shared.b64 %p1, [bars+{8 * number}], {parity};"

    def hand_over(self):
        sender, self.thread, self.block = (
            self.actor(),
            self.random.choice(self.cast),
            self.random.randrange(self.blocks),
        )
        if self.random.random() < 0.3:
            relaxed = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
            return self.random.choice([relaxed, self.cluster_barrier()]) if self.blocks > 1 else "bar.sync 0;"
        release, acquire = (self.random.choice([order, order, "relaxed"]) for order in ("release", "acquire"))
        arrival = f"@%p0 mbarrier.arrive.{release}.cluster.shared::cluster.b64 _, [%r7];"
        return f"{sender} {self.address('%r7', 'bars', 0, self.block)} {arrival}\n{self.wait(0, f'{acquire}.cluster')}"

    def some_fences(self, *fences):
        return self.actor() + "".join(f" @%p0 {fence};" for fence in fences if self.random.random() < 0.6)

    def two_way_fence(self):
        return f"fence.proxy.async{self.random.choice(['', '.global', '.shared::cta', '.shared::cluster'])}"

    def shared_release(self):
        own = "release.sync_restrict::shared::cta.cluster"
        ordinary = self.random.choice([own, "release.cluster"])
        return self.some_fences(self.two_way_fence(), f"fence.proxy.async::generic.{own}", f"fence.{ordinary}")

    def shared_acquire(self):
        restricted = "acquire.sync_restrict::shared::cluster.cluster"
        return self.some_fences(f"fence.{restricted}", f"fence.proxy.async::generic.{restricted}", self.two_way_fence())

    def bulk_load(self):
        multicast = f"bytes.multicast::cluster [%r6], [%g], 16, [%r7], {1 << self.block}"
        load = super().bulk_load()
        return load.replace("bytes [%r6], [%g], 16, [%r7]", multicast) if self.random.random() < 0.5 else load

    def awaited_store(self):
        return f"{self.bulk_store()} @%p0 cp.async.bulk.commit_group; @%p0 cp.async.bulk.wait_group 0;"

    def make_maps(self):
        fields = ["global_address.global.b1024.b64 [{}], %d2"]
        fields += [f"{name}.global.b1024.b32 [{{}}], 0, 16" for name in ("box_dim", "global_dim")]
        fields += ["element_stride.global.b1024.b32 [{}], 0, 1"]
        edits = (f"@%p0 tensormap.replace.tile.{field.format(place)};" for field in fields for place in MAPS)
        return f"{self.actor()} add.u64 %d2, %g, 512; {' '.join(edits)}"

    def edit_map(self):
        return f"{self.actor()} @%p0 tensormap.replace.tile.box_dim.global.b1024.b32 [{self.map()}], 0, 16;"

    def use_map(self):
        store = f"cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [{self.map()}, {{0}}], [tiles]"
        return f"{self.actor()} @%p0 {store}; @%p0 cp.async.bulk.commit_group; @%p0 cp.async.bulk.wait_group 0;"

    def map(self):
        return self.random.choice([*MAPS, MAPS[0], MAPS[0]])

    def map_fence(self, order):
        return f"fence.proxy.tensormap::generic.{order}.{self.random.choice(['cta', 'cluster', 'gpu'])}"

    def map_release(self):
        return self.some_fences(self.map_fence("release"), self.map_fence("release"))

    def map_acquire(self):
        return self.some_fences(*(f"{self.map_fence('acquire')} [{self.map()}], 128" for _ in range(3)))

    def committed_op(self):
        return self.tensor_op() + self.commit() * (self.random.random() < 0.7)

    def awaited_transfer(self):
        return f"{self.transfer()} @%p0 tcgen05.wait::ld.sync.aligned; @%p0 tcgen05.wait::st.sync.aligned;"

    def before_sync(self):
        return self.some_fences("tcgen05.fence::before_thread_sync")

    def after_sync(self):
        return self.some_fences("tcgen05.fence::after_thread_sync")
