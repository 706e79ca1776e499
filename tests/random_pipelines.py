"""Seeded random kernels that use the engines. A wait is tried once and may time out, so none of them hangs."""

import random

DECLARATIONS = ".shared .align 128 .b8 tiles[8192]; .shared .align 8 .b64 bars[3];"
PRODUCT = 1 << 4 | 1 << 17 | 8 << 24  # 128 x 8, with floats out.
WAIT = "mbarrier.try_wait.parity"


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.family = self.random.choice(["copies", "bulk", "bulk", "wgmma", "tensor", "tensor"])
        self.blocks = self.random.choice([1, 1, 2]) if self.family == "bulk" else 1
        self.cast = self.random.sample([0, 1, 32, 33], self.random.choice([1, 2, 2]))
        self.arrivals = [0] * 6

    def program(self):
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
        setup = "setp.eq.u32 %p0, %t, 0;" + "".join(
            f" @%p0 mbarrier.init.shared.b64 [bars+{8 * i}], 1;" for i in range(3)
        )
        if self.family == "tensor":
            setup += "setp.lt.u32 %p0, %t, 32; @%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32;"
        lines = [setup, self.cluster_barrier(), "wgmma.fence.sync.aligned;" * (self.family == "wgmma")]
        lines += [step() for step in self.random.choices(steps, k=self.random.randrange(3, 12))]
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
