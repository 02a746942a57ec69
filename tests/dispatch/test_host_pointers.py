"""PyTorch's code that takes a tensor's pointer for host memory, which would crash."""

import pytest
import torch
from support import assert_matches_cpu
from torch import nn
from torch.nn.utils.rnn import pack_sequence


@pytest.mark.parametrize("dtype", [torch.int16, torch.float32, torch.complex64], ids=str)
def test_byteswap(dtype):
    host = torch.arange(6).to(dtype)
    tensor = host.to("ocl")
    for swapped in (host, tensor):
        swapped.untyped_storage().byteswap(dtype)
    assert tensor.cpu().view(torch.uint8).equal(host.view(torch.uint8))


def test_a_storage_is_written_to_an_archive(tmp_path):
    writer = torch._C.PyTorchFileWriter(str(tmp_path / "archive"))
    writer.write_record("data", torch.tensor([1, 2], dtype=torch.uint8).to("ocl").untyped_storage(), 2)
    writer.write_end_of_file()
    assert torch._C.PyTorchFileReader(str(tmp_path / "archive")).get_record("data") == b"\1\2"


@pytest.mark.parametrize("op, gates", [(torch.rnn_tanh, 1), (torch.rnn_relu, 1), (torch.gru, 3), (torch.lstm, 4)])
def test_batch_sizes_on_the_device(op, gates):
    def run(data, batch_sizes, state, *weights):
        return op(data, batch_sizes, [state] * 2 if gates == 4 else state, weights, False, 1, 0.0, True, False)[0]

    packed = pack_sequence([torch.randn(2, 2), torch.randn(1, 2)])
    weights = [nn.Parameter(torch.randn(2 * gates, 2)) for _ in range(2)]
    assert_matches_cpu(run, packed.data, packed.batch_sizes, torch.randn(1, 2, 2), *weights)


def test_a_shape_on_the_device():
    with torch.inference_mode():
        assert_matches_cpu(torch._reshape_from_tensor, torch.randn(6), torch.tensor([2, 3]))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_a_nested_layout_on_the_device():
    layout = torch.tensor([[1], [2]]), torch.tensor([[1], [1]]), torch.tensor([0, 1])
    nested = torch._nested_view_from_buffer(*(part.to("ocl") for part in (torch.arange(3.0), *layout)))
    assert [part.tolist() for part in nested.unbind()] == [[0], [1, 2]]
