"""More than 2^31 elements, where a 32-bit index wraps. Each result is known without running the CPU."""

import pytest
import torch
from support import on_device_only

pytestmark = pytest.mark.slow

ROWS, COLUMNS = 2**16 + 1, 2**15
COUNT = ROWS * COLUMNS


@pytest.fixture
def ones():
    """Ones, but for a final five."""
    device = torch.ocl.get_device_properties(0)
    if device.total_memory < 40 * 2**30:
        pytest.skip("needs a device with 40 GiB of memory")
    with on_device_only():
        x = torch.ones(COUNT, dtype=torch.uint8, device="ocl")
        x[-1] = 5
        yield x
    torch.ocl.empty_cache()


def test_pointwise_ops_and_copies(ones):
    assert (ones + ones)[-2:].tolist() == [2, 10]
    assert ones.half()[-2:].tolist() == [1, 5]
    assert ones.flip(0)[:2].tolist() == [5, 1]
    assert torch.cat([ones, ones[-2:]])[-4:].tolist() == [1, 5, 1, 5]
    assert ones.view(ROWS, COLUMNS).T.contiguous()[-1, -2:].tolist() == [1, 5]


def test_reductions(ones):
    assert ones.sum().item() == COUNT + 4
    assert ones.argmax().item() == COUNT - 1
    assert ones.view(ROWS, COLUMNS).sum(1)[-2:].tolist() == [COLUMNS, COLUMNS + 4]
    assert ones.view(ROWS, COLUMNS).sum(0)[-2:].tolist() == [ROWS, ROWS + 4]


def test_indexing(ones):
    last = torch.tensor([COUNT - 1], device="ocl")
    assert ones[last].tolist() == [5]
    assert ones.index_fill_(0, last - 1, 7)[-3:].tolist() == [1, 7, 5]
    assert (ones > 1).nonzero().tolist() == [[COUNT - 2], [COUNT - 1]]


def test_scan(ones):
    assert ones.cumsum(0, dtype=torch.uint8)[-2:].tolist() == [(COUNT - 1) % 256, (COUNT + 4) % 256]


def test_softmax_and_product(ones):
    x = ones.view(ROWS, COLUMNS).half()
    torch.testing.assert_close(x.softmax(1)[-1].cpu(), x[-1].cpu().softmax(0))
    assert (x @ x[-1, :, None].sub(1).expand(-1, 32))[-2:, -1].tolist() == [4, 20]


def test_random_numbers(ones):
    rows = ones.random_(256).view(ROWS, COLUMNS)
    assert abs(rows[-1].float().mean().item() - 127.5) < 2
    assert not rows[-1].equal(rows[0])
