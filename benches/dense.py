"""Dense products: B1, B2, B3, B9 and the odd shapes."""

from collections.abc import Callable, Iterator

import numpy as np
from harness import Array, Row, Worker, cuda_torch, gpu_median_ms, median_ms, phases, row_checker

# products, m, k, n
Shape = tuple[int, int, int, int]


def operands(shape: Shape, dtype: str) -> tuple[Array, Array, Callable[[Array], None]]:
    count, m, k, n = shape
    random = np.random.default_rng(0)
    a = random.uniform(-1, 1, (count, m, k)).astype(dtype)
    b = random.uniform(-1, 1, (count, k, n)).astype(dtype)
    exact_b = b.astype("float64")
    check = row_checker(count * m, lambda row: a[row // m, row % m] @ exact_b[row // m])
    return (a[0], b[0], check) if count == 1 else (a, b, check)


def kernel(
    worker: Worker, name: str, shape: Shape, dtype: str, device: str, reach: float | None = None
) -> Row:
    a, b, check = operands(shape, dtype)
    count, m, k, n = shape
    ours, peer, note = None, None, ""
    if device == "cpu" or worker.gpu:
        files = {"a": worker.file("a", a), "b": worker.file("b", b)}
        reply = worker.ask(
            do="gemm", dtype=dtype, device=device, count=count, m=m, k=k, n=n, **files
        )
        check(np.fromfile(worker.out, dtype))
        ours = reply["kernel_ms"]
        note = f"{reply['kernel']}: {2 * count * m * k * n / ours / 1e9:.3g} TFLOP/s"
    if device == "cpu":
        return Row(name, ours, "NumPy", median_ms(lambda: a @ b, check), reach, note)
    if torch := cuda_torch():
        a_on_gpu, b_on_gpu = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
        peer = gpu_median_ms(torch, lambda: a_on_gpu @ b_on_gpu, check)
    return Row(name, ours, "cuBLAS", peer, reach, note)


def b1(worker: Worker, shrink: int) -> Iterator[Row]:
    n = 4096 // shrink
    row = kernel(worker, f"B1 GEMM f32 {n}³, kernel", (1, n, n, n), "float32", "gpu", 0.92)
    yield row.headed(f"f32 product, {n}³, on the device")


def b2(worker: Worker, shrink: int) -> Iterator[Row]:
    n = 4096 // shrink
    row = kernel(worker, f"B2 GEMM f64 {n}³, kernel", (1, n, n, n), "float64", "gpu", 0.45)
    yield row.headed(f"f64 product, {n}³, on the device")


def b3(worker: Worker, shrink: int) -> Iterator[Row]:
    n = 4096 // shrink
    name = f"B3 GEMM f32 {n}³, SQL with uploads"
    a, b, check = operands((1, n, n, n), "float32")
    files = [worker.file("a", a), worker.file("b", b)]
    parameters = [{"file": file, "rows": n, "columns": n} for file in files]
    reply = worker.ask(do="sql", sql="SELECT gemm($1, $2)", parameters=parameters, device="auto")
    check(np.fromfile(f"{worker.out}0", "float32"))

    pageable, pinned = None, None
    if torch := cuda_torch():
        left, right = torch.from_numpy(a), torch.from_numpy(b)
        pageable = gpu_median_ms(torch, lambda: (left.cuda() @ right.cuda()).cpu(), check)
        left, right, out = left.pin_memory(), right.pin_memory(), torch.empty(n, n).pin_memory()
        pinned = gpu_median_ms(torch, lambda: out.copy_(left.cuda() @ right.cuda()), check)
    row = Row(name, reply["total_ms"], "PyTorch, pinned", pinned, 0.9, phases(reply))
    yield row.headed("f32 product from SQL, with uploads")
    yield Row(name, reply["total_ms"], "PyTorch, pageable", pageable)
    yield Row(name, reply["total_ms"], "NumPy", median_ms(lambda: a @ b, check))


def b9(worker: Worker, shrink: int) -> Iterator[Row]:
    n = 2048 // shrink
    for label, dtype in (("f32", "float32"), ("f64", "float64")):
        yield kernel(worker, f"B9 GEMM {label} {n}³, CPU", (1, n, n, n), dtype, "cpu", 1)


def odd_shapes(worker: Worker, shrink: int) -> Iterator[Row]:
    for shape in (
        (1, 1000 // shrink, 1001, 999),
        (1, 1_000_000 // shrink**2, 384, 16),
        (100_000 // shrink, 8, 8, 8),
    ):
        count, m, k, n = shape
        name = f"GEMM f32 {f'{count:,} of ' if count > 1 else ''}{m:,}×{k}×{n}"
        yield kernel(worker, f"{name}, kernel", shape, "float32", "gpu", 0.8)
        yield kernel(worker, f"{name}, CPU", shape, "float32", "cpu")
