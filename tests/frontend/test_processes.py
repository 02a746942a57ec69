"""What is sent to another process. tests/apps/test_several_processes.py starts real ones."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch import nn


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_a_tensor_arrives_as_a_copy_and_views_stay_views(dtype):
    original = torch.arange(12).view(3, 4).to(dtype)
    whole = original.to("ocl")
    copy, view, empty = sent((whole, whole[1:, ::2], torch.empty(0, 2, device="ocl")))
    assert copy.device == empty.device == whole.device and empty.shape == (0, 2)
    assert copy.data_ptr() != whole.data_ptr() and copy.cpu().equal(original) and not copy.is_shared()
    assert view.data_ptr() == copy[1].data_ptr() and view.stride() == (4, 2)


def test_a_model_arrives_with_its_parameters():
    model = nn.Linear(3, 2).to("ocl")
    weight = sent(model).weight
    assert isinstance(weight, nn.Parameter) and weight.requires_grad and weight.is_ocl
    assert weight.tolist() == model.weight.tolist()


def test_sharing_says_what_to_do():
    model = nn.Linear(3, 2).to("ocl")
    for share in (model.share_memory, model.weight.share_memory_, model.weight.untyped_storage().share_memory_):
        with pytest.raises(RuntimeError, match=r"cannot share.*tensor\.cpu\(\)"):
            share()


def test_the_cpus_tensors_are_still_shared():
    original = torch.zeros(2).share_memory_()
    sent(original).add_(1)
    assert original.tolist() == [1, 1]
