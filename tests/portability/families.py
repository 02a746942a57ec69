"""A little work for each family of kernels, small enough for an interpreter. Odd sizes reach the edges of tiles.

As a script, it runs the family that its argument names against the CPU.
"""

import os
import sys
from unittest import mock

import torch
import torch.nn.functional as F
from support import assert_matches_cpu


def indices(count, limit, like):
    return (torch.arange(count) * 7 % limit).to(like.device)


@torch.no_grad()
def copies(x):
    return x.T.contiguous(), x.half(), x[1:, 1:].bfloat16(), torch.cat([x, x[:5]]), x.flip(1), x.triu(), x.new_ones(9)


@torch.no_grad()
def draws(x):
    drawn = torch.rand_like(x), torch.randn_like(x), F.dropout(x), x.abs().multinomial(2, replacement=True)
    return [values.isfinite() for values in drawn], torch.randperm(70, device=x.device).sort().values


@torch.no_grad()
def ordering(x):
    ordered = x.sort().values
    return ordered, x.topk(7), x.cumsum(1), x.cumsum(0), x[x > 1], torch.searchsorted(ordered, x), x.long().unique()


def indexing(x):
    rows = indices(40, 13, x)
    return F.embedding(rows, x), x[rows, 3], x.gather(0, rows[:, None].expand(40, 37))


def losses(x):
    labels = indices(3, 5, x)
    ctc = F.ctc_loss(x.log_softmax(2), indices(6, 4, x).view(3, 2) + 1, [7, 6, 5], [2, 2, 1])
    return F.cross_entropy(x[0], labels), F.multi_margin_loss(x[0], labels), F.mse_loss(x[0], x[1]), ctc


def norms(x, by_channel, by_column):
    return (
        F.batch_norm(x, None, None, by_channel, by_channel, training=True),
        F.layer_norm(x, by_column.shape, by_column, by_column),
        F.group_norm(x, 2, by_channel, by_channel),
    )


def resampling(x, grid):
    padded = F.pad(x, (1, 2, 2, 1), mode="reflect")
    return (
        F.interpolate(x, (9, 11), mode="bilinear"),
        padded,
        F.unfold(x, 2),
        F.grid_sample(x, grid, align_corners=True),
    )


@torch.no_grad()
def multi_tensor(*tensors):
    return torch._foreach_addcmul(tensors, tensors, tensors, value=0.5), torch._foreach_norm(tensors)


def complex_numbers(x):
    z = torch.view_as_complex(x)
    return (z * z.conj().exp()).abs(), (z @ z.mH).imag + 1, z.cumprod(1).sum(0).real + 1, z[indices(9, 3, x)].angle()


@torch.no_grad()
def transforms(x):
    z = torch.view_as_complex(x)
    spectra = torch.fft.fft(z), torch.fft.fft(z, dim=0), torch.fft.rfft(x.flatten(1)), torch.fft.fft(z[0], n=8192)
    return spectra, torch.fft.irfft(z)


@torch.no_grad()
def sparse(left, right):
    """The first row spans whole pieces of the product."""
    matrix = (torch.arange(600) < torch.tensor([[600], [0], [7]])) / 64
    by_rows, by_entries = matrix.to_sparse_csr().to(left.device), matrix.to_sparse().to(left.device)
    return by_entries @ right, torch.sparse.sampled_addmm(by_rows, left, right.T).values()


@torch.no_grad()
def factorisations(x):
    a = (x / 6 + 3 * torch.eye(35, device=x.device)).roll(2, 0)
    square, tiny = a @ a.T / 9, a[2:5, :3]
    return (
        (torch.linalg.solve(a, x[:, :5]), torch.linalg.cholesky(square), torch.linalg.qr(a[:, :9]), tiny.det()),
        (torch.linalg.eigvalsh(square), torch.linalg.pinv(a[:11, :9]), tiny.inverse(), tiny.pinverse()),
    )


def recurrent_layer(x, h, *weights):
    """Both ways, over sequences of three lengths."""
    return torch.lstm(x, torch.tensor([5, 3, 1]), [h, h], weights, False, 1, 0.0, True, True)


FAMILIES = {
    "copy": (copies, (35, 67)),
    "pointwise": (lambda x, y: (x * y + 0.1, F.gelu(x), x.T.tanh()), (9, 67), (67,)),
    "random": (draws, (3, 67)),
    "reduction": (lambda x: (x.sum(), x.mean(0), x.var(1), x.argmax(1)), (9, 1031)),
    "softmax": (lambda x: (x.softmax(1), x.log_softmax(0)), (5, 300)),
    "norm": (norms, (3, 4, 5, 35), (4,), (35,)),
    "loss": (losses, (7, 3, 5)),
    "pooling": (lambda x: (F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, 3)), (2, 3, 7, 9)),
    "resampling": (resampling, (2, 3, 5, 7), (2, 3, 4, 2)),
    "indexing": (indexing, (13, 37)),
    "ordering": (ordering, (2, 600)),
    "sparse": (sparse, (3, 4), (600, 4)),
    "recurrent": (lambda x, h, a, b: torch.lstm_cell(x, [h, h], a, b), (3, 5), (3, 2), (8, 5), (8, 2)),
    "recurrent layer": (recurrent_layer, (9, 3), (2, 5, 7), *[(28, 3), (28, 7)] * 2),
    "tiny products": (lambda a, b, c: (a @ b, c @ c.mT), (129, 5, 3), (129, 3, 2), (129, 4, 4)),
    "matmul": (lambda a, b: (a @ b, a[:1] @ b), (37, 19), (19, 35)),
    "convolution": (
        lambda x, dense, depthwise: (F.conv2d(x, dense, padding=1), F.conv2d(x, depthwise, stride=2, groups=3)),
        *[(2, 3, 5, 7), (5, 3, 3, 3), (3, 1, 3, 3)],
    ),
    "narrow convolution": (lambda x, w: F.conv2d(x, w, stride=2, padding=1, groups=2), (2, 6, 9, 7), (10, 3, 3, 3)),
    "attention": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True).contiguous(),
        *[(1, 1, 37, 16)] * 3,
    ),
    "linear algebra": (factorisations, (35, 35)),
    "multi-tensor": (multi_tensor, (7, 31), (131,)),
    "complex": (complex_numbers, (3, 7, 2)),
    "fft": (transforms, (3, 17, 2)),
}


def check(name):
    function, *shapes = FAMILIES[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with mock.patch.dict(os.environ, {"PYTORCH_OCL_FIND_ONLY_SOLVER": "narrow"} if "narrow" in name else {}):
        assert_matches_cpu(function, *inputs, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    print(torch.ocl.get_device_name())
    check(sys.argv[1])
