import torch
from support import on_device_only
from torch._inductor.codecache import CacheBase

import torch_ocl
from torch_ocl.frontend.as_cuda import as_cuda


def test_a_cuda_script_is_fused():
    CacheBase.get_system.cache_clear()  # it asks torch.cuda about the card
    with as_cuda(), on_device_only():
        compiled = torch.compile(lambda x: (x * torch.ones(4, device="cuda") + 1).relu(), fullgraph=True)
        x = torch.tensor([-2.0, -1, 0, 1]).cuda()
        compiled(x)
        with torch_ocl.profile() as profile:
            result = compiled(x)
    CacheBase.get_system.cache_clear()
    assert result.tolist() == [0, 0, 1, 2] and sum(row.launches for row in profile.by_op()) == 1
