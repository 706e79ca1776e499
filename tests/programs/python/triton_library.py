"""Correct Triton kernels of the usual kinds, checked against PyTorch. usage: triton_library.py CASE..."""

import sys

import torch
import triton
import triton.language as tl
from triton._C.libtriton import nvidia
from triton.tools.mxfp import MXFP4Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.jit
def softmax_kernel(x, out, rows, columns, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=3):
        values = tl.load(x + row * columns + offsets, offsets < columns, -float("inf"))
        powers = tl.exp(values - tl.max(values))
        tl.store(out + row * columns + offsets, powers / tl.sum(powers), offsets < columns)


def softmax():
    for columns in (781, 1024):
        x = torch.randn(23, columns, device=DEVICE)
        out = torch.empty_like(x)
        softmax_kernel[(4,)](x, out, *x.shape, triton.next_power_of_2(columns), num_warps=8)
        torch.testing.assert_close(out, x.softmax(1))


@triton.jit
def norm_forward(x, out, weight, bias, means, scales, n, BLOCK: tl.constexpr):
    row, offsets = tl.program_id(0), tl.arange(0, BLOCK)
    inside = offsets < n
    values = tl.load(x + row * n + offsets, inside, 0.0).to(tl.float32)
    mean = tl.sum(values) / n
    centred = tl.where(inside, values - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    result = centred * scale * tl.load(weight + offsets, inside) + tl.load(bias + offsets, inside)
    tl.store(out + row * n + offsets, result, inside)


@triton.jit
def norm_backward(dx, dy, dw, db, x, weight, means, scales, locks, n, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    row, offsets = tl.program_id(0), tl.arange(0, BLOCK)
    inside, group = offsets < n, row % GROUPS
    gradient = tl.load(dy + row * n + offsets, inside, 0.0).to(tl.float32)
    scale = tl.load(scales + row)
    normal = tl.where(inside, (tl.load(x + row * n + offsets, inside, 0.0) - tl.load(means + row)) * scale, 0.0)
    weighted = gradient * tl.load(weight + offsets, inside, 0.0)
    correction = normal * tl.sum(normal * weighted) / n + tl.sum(weighted) / n
    tl.store(dx + row * n + offsets, (weighted - correction) * scale, inside)
    part_w, part_b, used = gradient * normal, gradient, locks + GROUPS + group
    while tl.atomic_cas(locks + group, 0, 1) == 1:
        pass
    if tl.load(used) == 0:
        tl.atomic_xchg(used, 1)
    else:
        part_w += tl.load(dw + group * n + offsets, inside)
        part_b += tl.load(db + group * n + offsets, inside)
    tl.store(dw + group * n + offsets, part_w, inside)
    tl.store(db + group * n + offsets, part_b, inside)
    tl.debug_barrier()
    tl.atomic_xchg(locks + group, 0)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias):
        out, (rows, n) = torch.empty_like(x), x.shape
        means, scales = torch.empty(2, rows, device=x.device)
        norm_forward[(rows,)](x, out, weight, bias, means, scales, n, triton.next_power_of_2(n))
        context.save_for_backward(x, weight, means, scales)
        return out

    @staticmethod
    def backward(context, dy):
        x, weight, means, scales = context.saved_tensors
        assert dy.is_cuda and x.device == DEVICE
        (rows, n), groups = x.shape, 4
        locks = torch.zeros(2 * groups, dtype=torch.int32, device="cuda")
        dx, dw, db = torch.empty_like(x), *(torch.zeros(groups, n, device="cuda") for _ in range(2))
        norm_backward[(rows,)](dx, dy, dw, db, x, weight, means, scales, locks, n, groups, triton.next_power_of_2(n))
        return dx, dw.sum(0), db.sum(0)


def layer_norm():
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in ((19, 600), 600, 600)]
    dy = torch.randn(19, 600, device="cuda")
    ours, theirs = LayerNorm.apply(*inputs), torch.nn.functional.layer_norm(inputs[0], (600,), *inputs[1:])
    results = [(y, *torch.autograd.grad(y, inputs, dy)) for y in (ours, theirs)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@triton.autotune(
    [triton.Config({"TILE": 64}, num_stages=3), triton.Config({"TILE": 128}, num_warps=8, num_stages=2)], key=["k"]
)
@triton.jit
def matmul_kernel(a, b, c, m, n, k, TILE: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 32):
        depth = start + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * k + depth[None, :], (rows[:, None] < m) & (depth[None, :] < k), 0.0)
        right = tl.load(b + depth[:, None] * n + columns[None, :], (depth[:, None] < k) & (columns[None, :] < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


def _operands(m, n, k):
    return (torch.randn(shape, device="cuda").half() for shape in ((m, k), (k, n), (m, n)))


def _check_product(a, b, c):
    torch.testing.assert_close(c, (a.float() @ b.float()).half(), atol=2e-2, rtol=2e-3)


def matmul():
    a, b, c = _operands(150, 144, 176)
    matmul_kernel[lambda meta: (triton.cdiv(150, meta["TILE"]), triton.cdiv(144, meta["TILE"]))](a, b, c, 150, 144, 176)
    _check_product(a, b, c)


@triton.jit
def _tile(a, b, c, row, column, k, ROWS: tl.constexpr = 128):
    total = tl.zeros((ROWS, 128), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def matmul_tma_kernel(a, b, c, k, ROWS: tl.constexpr = 128):
    _tile(a, b, c, tl.program_id(0) * ROWS, tl.program_id(1) * 128, k, ROWS)


def _descriptors(a, b, c, rows=128):
    return map(TensorDescriptor.from_tensor, (a, b, c), ([rows, 64], [64, 128], [rows, 128]))


def matmul_tma():
    a, b, c = _operands(200, 256, 320)
    matmul_tma_kernel[(2, 2)](*_descriptors(a, b, c), 320)
    _check_product(a, b, c)


def matmul_cluster():
    a, b, c = _operands(512, 128, 320)
    matmul_tma_kernel[(2, 1)](*_descriptors(a, b, c, 256), 320, 256, num_ctas=2)
    _check_product(a, b, c)


@triton.jit
def _device_maps(a, b, c, m, n, k):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [64, 128])
    return left, right, tl.make_tensor_descriptor(c, [m, n], [n, 1], [128, 128])


@triton.jit
def matmul_device_maps_kernel(a, b, c, m, n, k):
    left, right, result = _device_maps(a, b, c, m, n, k)
    _tile(left, right, result, tl.program_id(0) * 128, tl.program_id(1) * 128, k)


def matmul_device_maps():
    a, b, c = _operands(200, 256, 320)
    matmul_device_maps_kernel[(2, 2)](a, b, c, 200, 256, 320)
    _check_product(a, b, c)


@triton.jit
def matmul_persistent_kernel(a, b, c, m, n, k, PROGRAMS: tl.constexpr, FLATTEN: tl.constexpr):
    a, b, c = _device_maps(a, b, c, m, n, k)
    across = tl.cdiv(n, 128)
    for tile in tl.range(tl.program_id(0), tl.cdiv(m, 128) * across, PROGRAMS, flatten=FLATTEN, warp_specialize=True):
        _tile(a, b, c, tile // across * 128, tile % across * 128, k)


def matmul_persistent():
    a, b, c = _operands(384, 256, 320)
    major = torch.cuda.get_device_capability()[0]
    kernel = matmul_persistent_kernel[(2,)](a, b, c, 384, 256, 320, 2, FLATTEN=major != 9)
    assert ("ttg.warp_specialize" in kernel.asm["ttgir"]) == (major >= 9)
    _check_product(a, b, c)


@triton.jit
def matmul_scaled_kernel(a, b, c, scales):
    rows = tl.arange(0, 128)[:, None]
    factors = tl.load(scales + rows * 4 + tl.arange(0, 4)[None, :])
    total = tl.dot_scaled(a.load([0, 0]), factors, "e4m3", b.load([0, 0]).T, factors, "e2m1")
    tl.store(c + rows * 128 + tl.arange(0, 128)[None, :], total)


def matmul_scaled():
    a, c = torch.randn(128, 128, device="cuda").to(torch.float8_e4m3fn), torch.empty(128, 128, device="cuda")
    b, scales = (
        torch.randint(*limits, dtype=torch.uint8, device="cuda") for limits in ((256, (128, 64)), (126, 129, (128, 4)))
    )
    descriptors = (TensorDescriptor.from_tensor(x, list(x.shape)) for x in (a, b))
    kernel = matmul_scaled_kernel[(1,)](*descriptors, c, scales)
    assert kernel.metadata.tensordesc_meta[1]["fp4_padded"]
    magnitudes, factors = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), 2.0 ** (scales.repeat_interleave(32, 1) - 127.0)
    right = torch.cat([magnitudes, -magnitudes]).cuda()[torch.stack([b & 15, b >> 4], 2).flatten(1).long()]
    torch.testing.assert_close(c, (a.float() * factors) @ (right * factors).T, atol=1e-3, rtol=1e-4)


def _in_tiles(scales):
    rows, columns = scales.shape
    row, column = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    tile = row // 128 * triton.cdiv(columns, 4) + column // 4
    tiled = torch.zeros(512 * (int(tile.max()) + 1), dtype=torch.uint8)
    tiled[512 * tile + row % 32 * 16 + row % 128 // 32 * 4 + column % 4] = scales.view(torch.uint8)
    return tiled


def blas_scaled():
    blas, out = nvidia.cublas.CublasLt(None), torch.empty(200, 200)
    numbers = MXFP4Tensor(size=(200, 160)).random()
    values = numbers.to(torch.float32)
    for product, stored, block, scale_type in (
        (blas.block_scaled_matmul_mxfp8, values.to(torch.float8_e4m3fn), 32, torch.float8_e8m0fnu),
        (blas.block_scaled_matmul_nvfp4, numbers.to_packed_tensor(dim=1), 16, torch.float8_e4m3fn),
    ):
        scales = 2.0 ** torch.randint(-2, 2, (200, 160 // block))
        tiled, scaled = _in_tiles(scales.to(scale_type)), values * scales.repeat_interleave(block, 1)
        product(stored, stored, out, tiled, tiled)
        torch.testing.assert_close(out, scaled @ scaled.T)


@triton.jit
def attention_kernel(q, k, v, out, length, scale, WIDTH: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr):
    head, features = tl.program_id(1) * length * WIDTH, tl.arange(0, WIDTH)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    queries = tl.load(q + head + rows[:, None] * WIDTH + features[None, :])
    peak, mass = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * ROWS, KEYS):
        keys = start + tl.arange(0, KEYS)
        places = head + keys[:, None] * WIDTH + features[None, :]
        scores = tl.dot(queries, tl.load(k + places).T) * scale
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -1e6)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(weights.to(tl.float16), tl.load(v + places), total * decay[:, None])
        peak, mass = higher, mass * decay + tl.sum(weights, 1)
    tl.store(out + head + rows[:, None] * WIDTH + features[None, :], total / mass[:, None])


def attention():
    q, k, v = torch.randn(3, 2, 256, 64, device="cuda").half()
    out = torch.empty_like(q)
    attention_kernel[(2, 2)](q, k, v, out, 256, 64**-0.5, 64, 128, 64)
    wanted = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(out.float(), wanted, atol=1e-2, rtol=0)


torch.manual_seed(0)
triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
for case in sys.argv[1:]:
    globals()[case]()
print("OK")
