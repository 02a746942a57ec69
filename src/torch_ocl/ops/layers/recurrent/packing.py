"""`pack_padded_sequence` as one gather. PyTorch's composite joins pieces whose sizes are new in each batch."""

import numpy as np
import torch
from torch import Tensor

from torch_ocl.plan import decomposition, require
from torch_ocl.runtime.native import core


@decomposition("_pack_padded_sequence")
def pack_padded_sequence(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    require(x.ndim >= 2 and x.numel() > 0, "there are no sequences")
    require(lengths.is_cpu and lengths.ndim == 1 and lengths.dtype == torch.int64, "the lengths are no list on the CPU")
    by_time, own = x.transpose(0, 1) if batch_first else x, lengths.numpy()
    require(len(own) == by_time.shape[1] and own[-1] > 0 and (own[:-1] >= own[1:]).all(), "the lengths are wrong")
    require(own[0] <= len(by_time), "a sequence is longer than the input")
    is_token = np.arange(own[0])[:, None] < own
    batch_sizes = is_token.sum(1, dtype=np.int64)
    if core.is_capturing():  # a graph cannot hold an upload
        data = torch.cat([by_time[time, :size] for time, size in enumerate(batch_sizes.tolist())])
    else:
        times, sequences = is_token.nonzero()
        rows = sequences * len(by_time) + times if batch_first else times * len(own) + sequences
        data = x.flatten(0, 1).index_select(0, torch.from_numpy(rows).to(x.device, non_blocking=True))
    return data, torch.from_numpy(batch_sizes)
