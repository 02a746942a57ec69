"""Sparse matrices times dense ones, and a sparse embedding's training step."""

import warnings
from collections.abc import Iterator

import torch
from harness import Case, Workload, main, random

ROWS, COLUMNS = 1_000_000, 64
ENTRIES = 16  # in a row, on average


def matrix(device: str, exact: bool, is_skewed: bool) -> torch.Tensor:
    """Its columns are random. Skewed rows have lengths that follow a power law, as a graph's degrees do."""
    shares = (torch.rand(ROWS) + 1 / ROWS) ** -0.7 if is_skewed else torch.rand(ROWS)
    lengths = (shares * (ENTRIES / shares.mean())).round().long()
    starts, rows = torch.constant_pad_nd(lengths.cumsum(0), (1, 0)), torch.repeat_interleave(lengths)
    # Each entry lies anywhere in its own stretch of the row, which keeps the columns in order.
    stretches = (ROWS // lengths.clamp(min=1))[rows]
    columns = (torch.arange(len(rows)) - starts[rows]) * stretches + torch.randint(ROWS**2, rows.shape) % stretches
    parts = starts.to(device), columns.to(device), random(len(rows), device=device, exact=exact)
    return torch.sparse_csr_tensor(*parts, (ROWS, ROWS), check_invariants=False)


def product(name: str, columns: int, is_skewed: bool = False, layout: torch.layout = torch.sparse_csr) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        a, b = (
            matrix(device, exact, is_skewed).to_sparse(layout=layout),
            random(ROWS, columns, device=device, exact=exact),
        )
        return Workload(lambda: a @ b)

    return Case(name, prepare, "product", traffic=ROWS * (ENTRIES * (12 + 4 * columns) + 4 * columns))


def embedding_step(device: str, exact: bool) -> Workload:
    table = random(ROWS, COLUMNS, device=device, exact=exact).clone().requires_grad_()
    indices, optimizer = torch.randint(ROWS, [1 << 16]).to(device), torch.optim.SGD([table], 0.1)

    def run() -> torch.Tensor:
        optimizer.zero_grad()
        torch.nn.functional.embedding(indices, table, sparse=True).square().sum().backward()
        optimizer.step()
        return table

    return Workload(run)


def cases() -> Iterator[Case]:
    yield product("CSR, 64 columns", COLUMNS)
    yield product("CSR, 64 columns, skewed rows", COLUMNS, is_skewed=True)
    yield product("CSR, 1 column", 1)
    yield product("COO, 64 columns", COLUMNS, layout=torch.sparse_coo)
    yield Case("SGD on 65,536 rows", embedding_step, "embedding")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")
    main(list(cases()))
