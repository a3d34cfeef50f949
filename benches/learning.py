"""Steps of TRAIN beside PyTorch, and a product with a random matrix beside a stored one."""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Array, Row, Worker, cuda_torch, gpu_median_ms, median_ms, optional

FEW, MANY = 2, 102


def step_ms(run: Callable[[int], float]) -> tuple[float, float, float]:
    """What further steps add, the time of a short run, and the last loss of a long one."""

    def timed(steps: int) -> tuple[float, float]:
        started = time.perf_counter()
        loss = run(steps)
        return 1e3 * (time.perf_counter() - started), loss

    timed(FEW)
    (short, _), (long, loss) = (min(timed(steps) for _ in range(2)) for steps in (FEW, MANY))
    return (long - short) / (MANY - FEW), short, loss


def compare(
    name: str, target: float, db: Any, train: str, starts: list[Array], loss_of: Any
) -> Row:
    """`loss_of` gives PyTorch's loss as a function of the parameters."""

    def ours(steps: int) -> float:
        db.sql("BEGIN")
        losses = db.sql(f"{train} WITH (learning_rate = 0.01, steps = {steps})").to_numpy()["loss"]
        db.sql("ROLLBACK")
        return float(losses[-1])

    ours_ms, short_ms, our_loss = step_ms(ours)
    ((kernel,),) = db.sql("SELECT kernel FROM system.decisions ORDER BY id DESC LIMIT 1")
    peer_ms = None
    if torch := cuda_torch():
        loss = loss_of(torch)

        def peer(steps: int) -> float:
            parameters = [torch.tensor(it, device="cuda", requires_grad=True) for it in starts]
            optimizer = torch.optim.Adam(parameters, lr=0.01, fused=True)
            for _ in range(steps):
                optimizer.zero_grad()
                value = loss(*parameters)
                value.backward()
                optimizer.step()
            return float(value.item())

        peer_ms, _, peer_loss = step_ms(peer)
        np.testing.assert_allclose(our_loss, peer_loss, rtol=0.02)
    note = f"{kernel}; {FEW} steps take {short_ms:,.0f} with the join and the write"
    return Row(f"A step of TRAIN: {name}", ours_ms, "PyTorch", peer_ms, target, note)


def connect(worker: Worker) -> Any:
    db = optional("gemmdb").connect()
    db.sql(f"SET compute.device = '{'gpu' if worker.gpu else 'cpu'}'")
    return db


def factorisation(worker: Worker, shrink: int) -> Row:
    random, count = np.random.default_rng(0), 10_000_000 // shrink**2
    sizes = [count // 100 + 1, count // 500 + 1]
    starts = [random.uniform(-0.1, 0.1, (size, 64)).astype("float32") for size in sizes]
    user, movie = (random.integers(size, size=count) for size in sizes)
    rating = (1 + (user + movie) % 5).astype("float32")

    def loss_of(torch: Any) -> Any:
        u, m, r = (torch.from_numpy(it).cuda() for it in (user, movie, rating))
        embed = torch.nn.functional.embedding
        return lambda users, movies: (
            (r - (embed(u, users) * embed(m, movies)).sum(1)).square().mean()
        )

    with connect(worker) as db:
        db.sql("CREATE TABLE ratings (user_id BIGINT, movie_id BIGINT, rating FLOAT)")
        db.append("ratings", {"user_id": user, "movie_id": movie, "rating": rating})
        for table, start in zip(("users", "movies"), starts, strict=True):
            db.sql(f"CREATE TABLE {table} (id BIGINT, f FLOAT[64])")
            db.append(table, {"id": np.arange(len(start)), "f": start})
        train = """TRAIN users.f, movies.f
            MINIMIZE (SELECT avg(power(r.rating - inner_product(u.f, m.f), 2))
            FROM ratings r JOIN users u ON u.id = r.user_id JOIN movies m ON m.id = r.movie_id)"""
        return compare(f"factorising {count:,} ratings", 1.5, db, train, starts, loss_of)


def network(worker: Worker, shrink: int) -> Row:
    random, count = np.random.default_rng(0), 1_000_000 // shrink**2
    x, label = random.standard_normal((count, 384), "float32"), random.integers(16, size=count)
    shapes = [(384, 256), (256,), (256, 16), (16,)]
    starts = [random.uniform(-0.05, 0.05, shape).astype("float32") for shape in shapes]

    def loss_of(torch: Any) -> Any:
        rows, labels = torch.from_numpy(x).cuda(), torch.from_numpy(label).cuda()
        return lambda w1, b1, w2, b2: torch.nn.functional.cross_entropy(
            torch.addmm(b2, torch.addmm(b1, rows, w1).relu(), w2), labels
        )

    with connect(worker) as db:
        db.sql("CREATE TABLE docs (x FLOAT[384], label BIGINT)")
        db.append("docs", {"x": x, "label": label + 1})
        db.sql("CREATE TABLE net AS SELECT $1 AS w1, $2 AS b1, $3 AS w2, $4 AS b2", starts)
        train = """TRAIN net.w1, net.b1, net.w2, net.b2 MINIMIZE (
            SELECT -avg(log_softmax(gemm(relu(gemm(x, w1, b1)), w2, b2))[label]) FROM docs, net)"""
        return compare(f"384 → 256 → 16 on {count:,} rows", 0.8, db, train, starts, loss_of)


def training(worker: Worker, shrink: int) -> Iterator[Row]:
    if optional("gemmdb"):
        yield factorisation(worker, shrink)
        yield network(worker, shrink)


def random_products(worker: Worker, shrink: int) -> Iterator[Row]:
    """The peer's matrix has as many cells in other places, so each side is checked by itself."""
    if not optional("gemmdb"):
        return
    side, cells = 1_000_000 // shrink**2, 1000 // shrink
    x = np.random.default_rng(0).uniform(0, 1, side).astype("float32")
    matrix = f"random_matrix({side}, {side}, {cells / side}, low => 0, high => 1)"

    def check(sums: Array) -> None:
        np.testing.assert_allclose([len(sums), sums.mean()], [side, cells / 4], rtol=0.1)

    peer_ms = {}
    if torch := cuda_torch():
        offsets = torch.arange(side + 1, dtype=torch.int32, device="cuda") * cells
        columns = torch.randint(side, (side, cells), dtype=torch.int32, device="cuda").sort()[0]
        values, vector = torch.rand(side * cells, device="cuda"), torch.from_numpy(x).cuda()
        with warnings.catch_warnings(action="ignore"):
            stored = torch.sparse_csr_tensor(offsets, columns.ravel(), values, (side, side))
        peer_ms["i"] = gpu_median_ms(torch, lambda: stored @ vector, check)
        peer_ms["j"] = gpu_median_ms(torch, lambda: stored.t() @ vector, check)
    with connect(worker) as db:
        db.sql("CREATE TABLE x (id BIGINT, x FLOAT)")
        db.append("x", {"id": np.arange(side) + 1, "x": x})
        for name, kept, joined in (("a vector", "i", "j"), ("a vector, transposed", "j", "i")):
            sql = f"SELECT sum(v * x) AS y FROM {matrix} JOIN x ON id = {joined} GROUP BY {kept}"
            whole_ms = median_ms(lambda: db.sql(sql).to_numpy()["y"], check)  # noqa: B023
            ((kernel_ms,),) = db.sql(
                "SELECT kernel_ms FROM system.decisions ORDER BY id DESC LIMIT 1"
            )
            ((peak,),) = db.sql("SELECT max(peak) FROM system.budgets WHERE name = 'vram_budget'")
            note = f"from Python {whole_ms:.1f}; a peak of {(peak or 0) / 1e6:.0f} MB with staging"
            title = f"`random_matrix` of {side * cells:,} cells times {name}, kernel"
            yield Row(title, kernel_ms, "cuSPARSE, stored", peer_ms.get(kept), 0.5, note)
