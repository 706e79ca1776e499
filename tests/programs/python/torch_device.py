"""What PyTorch programs expect of a CUDA device. usage: torch_device.py CASE [--fixed]"""

import io
import sys
import threading

import numpy as np
import torch
import triton
import triton.language as tl

FIXED = "--fixed" in sys.argv


@triton.jit
def increment_kernel(x, n):
    offsets = tl.arange(0, 128)
    tl.store(x + offsets, tl.load(x + offsets, offsets < n) + 1, offsets < n)  # [increment]


def increment(x):
    assert x.is_cuda and x.device.type == "cuda" and x.get_device() == 0
    with torch.cuda.device(x.device):
        increment_kernel[(1,)](x, x.numel())
    return x


def placement():
    assert torch.cuda.is_available() and torch.cuda.get_device_properties(0).multi_processor_count == 108
    host, source = torch.ones(8) * 2, np.ones(8, np.float32)
    assert not host.is_cuda and host.device.type == "cpu"
    for moved in (host.cuda(), host.to("cuda:0"), host.to(0), host.to(device=torch.device("cuda"), dtype=torch.half)):
        assert increment(moved).tolist() == [3] * 8 and host.tolist() == [2] * 8
        assert moved.cuda() is moved and moved.to(moved.device) is moved and not moved.cpu().is_cuda
    for moved in (torch.from_numpy(source).cuda(), torch.as_tensor(source, device="cuda")):
        assert increment(moved)[0] == 2 and source[0] == 1
    generator = torch.Generator("cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator)
    increment(torch.randn(8, device="cuda", generator=generator).new_zeros(4).float())
    increment(torch.zeros(8, pin_memory=True).to(torch.zeros(1, device="cuda"), non_blocking=True))
    with torch.device("cuda"):
        increment(torch.zeros(8))
    torch.set_default_device("cuda")
    increment(torch.arange(8))
    torch.set_default_device(None)
    assert torch.empty(2, device="meta").device.type == "meta"
    results = []
    thread = threading.Thread(target=lambda: results.append(increment(torch.zeros(8, device="cuda"))))
    thread.start()
    thread.join()
    saved = io.BytesIO()
    torch.save(results[0], saved)
    saved.seek(0)
    assert increment(torch.load(saved, map_location="cuda")).sum() == 16


@torch.library.custom_op("cases::increment", mutates_args=(), device_types="cuda")
def increment_operator(x: torch.Tensor) -> torch.Tensor:
    return increment(x + torch.zeros(1, device="cuda"))


increment_operator.register_autograd(lambda context, gradient: increment(gradient.clone()) - 1)


def training():
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 0.1)
    step = torch.compile(lambda x: increment_operator(model(x)).square().mean())
    losses = []
    for _ in range(3):
        with torch.autocast("cuda", torch.bfloat16):
            loss = step(torch.ones(4, 8, device="cuda"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[2] < losses[0] and model.weight.grad.is_cuda
    assert triton.testing.do_bench(lambda: increment(model.bias.data)) > 0


@triton.jit
def grouped_kernel(table):
    x = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 128)
    tl.store(x, tl.load(x) + 1)  # [increment]


def pointer_table():
    groups = [torch.zeros(128, device="cuda") for _ in range(3)]
    pointers = [x.data_ptr() for x in (groups if FIXED else [*groups, groups[0]])]
    table = torch.tensor(pointers, device="cuda")
    grouped_kernel[(len(table),)](table)
    assert groups[2].sum() == 128 and table.tolist() == pointers


def streams():
    x, side = increment(torch.zeros(128, device="cuda")), torch.cuda.Stream()
    if FIXED:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert increment(x)[0].item() == 2
    increment(x)


def wide_products():
    x = increment(torch.full((2, 64), 299.0, device="cuda")).half()
    wanted = torch.full((2, 2), 64 * 300.0**2, device="cuda")  # Too large for a half.
    total = torch.mm(x, x.T, out_dtype=torch.float32)
    assert total.is_cuda and torch.equal(total, wanted)
    assert torch.equal(torch.bmm(x[None], x.T[None], torch.float32)[0], wanted)
    torch.addmm(total, x, x.T, out_dtype=torch.float32, alpha=3, out=total)
    assert torch.equal(total, 4 * wanted)


def wide_sums():
    """Each gradient is a sum of 4096 ones, at which a running sum in 16 bits stops short."""
    for dtype in (torch.half, torch.bfloat16):
        norm, table = torch.nn.LayerNorm(2).to("cuda", dtype), torch.nn.Embedding(1, 2).to("cuda", dtype)
        window = torch.nn.Conv1d(1, 1, 2, bias=False).to("cuda", dtype)
        x = increment(torch.zeros(2, device="cuda")).to(dtype).repeat(4096, 1)
        rows = torch.zeros(4096, dtype=torch.long, device="cuda")
        for y in (norm(x), table(rows), window(x[:, None])):
            assert y.is_cuda and y.dtype == dtype
            y.sum().backward()
        for gradient in (norm.bias.grad, table.weight.grad, window.weight.grad):
            assert gradient.dtype == dtype and gradient.flatten().tolist() == [4096] * 2
        torch.nn.functional.layer_norm(x.requires_grad_(), [2]).sum().backward()
        assert x.grad.dtype == dtype and not x.grad.any()
        logits = torch.randn(4096, 64, device="cuda").to(dtype)
        scores = logits.log_softmax(1)
        assert torch.equal(scores, logits.float().log_softmax(1).to(dtype))
        loss = torch.nn.functional.cross_entropy(logits, rows)
        assert loss.dtype == dtype and loss == (-scores[:, 0].float().mean()).to(dtype)


def long_rows():
    """Label smoothing gives a row one large gradient and many equal small ones, which all round the same way."""
    torch.manual_seed(0)
    increment(torch.zeros(2, device="cuda"))
    logits = torch.randn(4, 128000, device="cuda", requires_grad=True)
    exact = logits.detach().double().requires_grad_()
    targets = torch.zeros(4, dtype=torch.long, device="cuda")
    for x in (logits, exact):
        torch.nn.functional.cross_entropy(x, targets, label_smoothing=0.2, reduction="sum").backward()
    torch.testing.assert_close(logits.grad, exact.grad.float(), rtol=1e-6, atol=1e-11)
    torch.testing.assert_close(logits.softmax(1), exact.softmax(1).float(), rtol=2e-7, atol=0)
    (flat,) = torch.autograd.grad(logits.softmax(1).sum(), logits)
    assert flat.is_cuda and flat.dtype == torch.float32 and flat.abs().max() < 1e-10


def graph():
    try:
        torch.cuda.CUDAGraph()
    except RuntimeError:
        increment(torch.zeros(8, device="cuda"))


globals()[sys.argv[1]]()
print("OK")
