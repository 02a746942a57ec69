"""The cases of sweep.py. Beside a CPU, each has a 32nd of the work that it has beside CUDA."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from harness import Case, Workload, random

N = 32 if torch.cuda.is_available() else 1
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}


@dataclass(frozen=True)
class Floats:
    """Normal values. `arrange` makes the operand from them, before the timing."""

    sizes: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    arrange: Callable[[torch.Tensor], torch.Tensor] = lambda x: x
    has_gradient: bool = True

    def make(self, device: str, exact: bool) -> torch.Tensor:
        values = self.arrange(random(*self.sizes, device="cpu", dtype=self.dtype))
        if exact and values.is_floating_point():
            # In torch 2.11, CUDA's gradient of a padded average pool is wrong for channels-last.
            return values.to(device, torch.float64).contiguous()
        return values.to(device)

    def then(self, arrange: Callable[[torch.Tensor], torch.Tensor]) -> "Floats":
        return dataclasses.replace(self, arrange=arrange)

    @property
    def bf16(self) -> "Floats":
        return dataclasses.replace(self, dtype=torch.bfloat16)

    @property
    def fp16(self) -> "Floats":
        return dataclasses.replace(self, dtype=torch.float16)

    @property
    def fixed(self) -> "Floats":
        return dataclasses.replace(self, has_gradient=False)

    @property
    def last(self) -> "Floats":
        layout = torch.channels_last if len(self.sizes) == 4 else torch.channels_last_3d
        return self.then(lambda x: x.contiguous(memory_format=layout))

    @property
    def positive(self) -> "Floats":
        return self.then(lambda x: x.abs() + 0.1)

    @property
    def chances(self) -> "Floats":
        return self.then(torch.sigmoid)

    @property
    def mask(self) -> "Floats":
        return self.then(lambda x: x > 0)

    def below(self, end: int, dtype: torch.dtype = torch.int64) -> "Floats":
        return self.then(lambda x: torch.randint(end, x.shape, dtype=dtype))


def r(*sizes: int) -> Floats:
    return Floats(sizes)


@dataclass
class Op:
    name: str
    function: Callable[..., torch.Tensor]
    operands: tuple[Floats, ...]
    has_backward: bool = False
    is_random: bool = False  # no two devices draw alike, so only the mean square is checked

    def case(self, group: str, is_backward: bool) -> Case:
        def prepare(device: str, exact: bool) -> Workload:
            operands = [operand.make(device, exact) for operand in self.operands]
            if self.is_random:
                return Workload(
                    lambda: self.function(*operands), lambda: self.function(*operands).float().square().mean()
                )
            if not is_backward:
                return Workload(lambda: self.function(*operands))
            pairs = zip(operands, self.operands, strict=True)
            leaves = [x.requires_grad_() for x, spec in pairs if spec.has_gradient and x.is_floating_point()]
            result = self.function(*operands)
            seed = Floats(tuple(result.shape), self.operands[0].dtype).make(device, exact)
            seed = torch.empty_like(result).copy_(seed)

            def run() -> tuple[torch.Tensor, ...]:
                return torch.autograd.grad(result, leaves, seed, retain_graph=True)

            return Workload(run, lambda: torch.cat([gradient.flatten() for gradient in run()]))

        tolerance = 2e-2 if self.is_random else TOLERANCES[self.operands[0].dtype]
        return Case(self.name + ", backward" * is_backward, prepare, group, tolerance)


def forward(name: str, function: Callable[..., Any], *operands: Floats) -> Op:
    return Op(name, function, operands)


def both(name: str, function: Callable[..., Any], *operands: Floats) -> Op:
    return Op(name, function, operands, has_backward=True)


def drawn(name: str, function: Callable[..., Any], *operands: Floats) -> Op:
    return Op(name, function, operands, is_random=True)


FLAT, TOKENS, LOGITS = r(N << 21), r(N * 2048, 768), r(N * 8, 128256)
SHORT_ROWS, LONG_ROWS = r(N << 18, 7), r(4, N * 500_001)
IMAGES, VOLUMES, SOUNDS = r(N * 4, 96, 56, 56), r(N, 32, 24, 48, 48), r(N * 2, 192, 3000)
PHOTOS = r(N, 3, 720, 1280)


def pointwise() -> Iterator[Op]:
    yield forward("add, broadcast along rows", torch.add, TOKENS, r(768))
    yield forward("add, broadcast along short rows", torch.add, SHORT_ROWS, r(N << 18, 1))
    yield forward("add, one side transposed", lambda a, b: a + b.t(), TOKENS, r(768, N * 2048))
    yield forward("add, mixed layouts", torch.add, IMAGES, IMAGES.last)
    yield forward("mul, every other element", lambda x: x[::2] * x[1::2], FLAT)
    yield forward("mul, bf16 by fp32", torch.mul, TOKENS.bf16, r(768))
    yield both("mul by channel, 7 x 7", torch.mul, r(N * 16, 2048, 7, 7), r(N * 16, 2048, 1, 1))
    yield both("div", torch.div, FLAT, FLAT.positive)
    yield both("pow", torch.pow, FLAT.positive, FLAT)
    yield forward("pow 2.2", lambda x: x**2.2, FLAT.positive)
    for function in (torch.exp, torch.tanh, torch.sin, torch.erf, torch.atan, torch.expm1, torch.round):
        yield forward(function.__name__, function, FLAT)
    for function in (torch.log, torch.log1p, torch.rsqrt, torch.lgamma):
        yield forward(function.__name__, function, FLAT.positive)
    for activation in (F.silu, F.mish, F.softplus, F.elu, F.hardswish, F.glu):
        yield both(activation.__name__, activation, TOKENS)
    yield both("gelu, tanh, fp16", lambda x: F.gelu(x, approximate="tanh"), TOKENS.fp16)
    yield both("prelu", F.prelu, IMAGES, r(96))
    yield forward("atan2", torch.atan2, FLAT, FLAT.positive)
    yield forward("remainder", torch.remainder, FLAT, FLAT.positive)
    yield forward("where", torch.where, FLAT.mask, FLAT, FLAT)
    yield both("clamp", lambda x: x.clamp(-1, 1), FLAT)
    yield forward("compare", torch.gt, FLAT, FLAT.positive)
    yield forward("and of masks", torch.logical_and, FLAT.mask, FLAT.mask)
    yield forward("floor division, int64", lambda x: x // 7, FLAT.below(10**6))
    yield forward("shift and mask, uint8", lambda x: (x >> 4) & 7, FLAT.below(256, torch.uint8))
    yield forward("to fp16", torch.Tensor.half, FLAT)
    yield forward("complex product", lambda x: torch.view_as_real(torch.view_as_complex(x).square()), r(N << 20, 2))


def reductions() -> Iterator[Op]:
    for shape, x in (("short rows", SHORT_ROWS), ("long rows", LONG_ROWS)):
        yield forward(f"sum, {shape}", lambda x: x.sum(1), x)
        yield forward(f"sum, across {shape}", lambda x: x.sum(0), x)
        yield forward(f"argmax, {shape}", lambda x: x.argmax(1), x)
        yield forward(f"var, {shape}", lambda x: x.var(1), x)
        yield both(f"softmax, {shape}", lambda x: x.softmax(1), x)
    yield forward("sum of all, bf16", torch.sum, FLAT.positive.bf16)
    yield forward("sum of a mask", torch.sum, FLAT.mask)
    yield forward("any", lambda x: x.any(1), TOKENS.then(lambda x: x > 3))
    yield forward("max of all", torch.max, FLAT)
    yield both("max over channels", lambda x: x.max(1).values, IMAGES)
    yield forward("aminmax", lambda x: x.aminmax(dim=1).max, TOKENS)
    yield both("mean over pixels, channels-last", lambda x: x.mean((2, 3)), IMAGES.last)
    yield both("vector norm", lambda x: x.norm(dim=1), TOKENS)
    yield forward("3-norm", lambda x: x.norm(3, dim=1), TOKENS)
    yield both("logsumexp", lambda x: x.logsumexp(1), LOGITS)
    yield forward("prod", lambda x: x.prod(1), SHORT_ROWS)
    yield both("softmax over channels", lambda x: x.softmax(1), r(N * 2, 21, 192, 192))
    yield both("log_softmax, bf16", lambda x: x.log_softmax(1), LOGITS.bf16)


def norms() -> Iterator[Op]:
    def batch_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(x, None, None, weight, bias, training=True)

    def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return F.layer_norm(x, weight.shape, weight, bias)

    for width in (24, 96, 12288):
        yield both(f"layer norm, {width} wide", layer_norm, r(N * 1_500_000 // width, width), r(width), r(width))
    yield both("rms norm, bf16", lambda x, w: F.rms_norm(x, w.shape, w), TOKENS.bf16, r(768).bf16)
    for shape, x in (("rows", r(N * 16384, 96)), ("7 x 7", r(N * 256, 96, 7, 7)), ("channels-last", IMAGES.last)):
        yield both(f"batch norm, {shape}", batch_norm, x, r(96), r(96))
    for shape, x in (("channels-first", IMAGES), ("channels-last", IMAGES.last)):
        yield both(f"group norm, {shape}", lambda x, w, b: F.group_norm(x, 32, w, b), x, r(96), r(96))
    yield both("instance norm, 3-D", F.instance_norm, VOLUMES)
    yield both("weight norm", lambda v, g: torch._weight_norm(v, g, 0), r(N * 512, 512, 7), r(N * 512, 1, 1))


def movement() -> Iterator[Op]:
    yield forward("heads to the front", lambda x: x.transpose(1, 2).contiguous(), r(N * 2, 1024, 12, 64))
    yield forward(
        "bytes to planes", lambda x: x.permute(0, 3, 1, 2).contiguous(), r(N, 720, 1280, 3).below(256, torch.uint8)
    )
    yield forward("planes to pixels", lambda x: x.permute(0, 2, 3, 1).contiguous(), PHOTOS)
    yield forward("cat of channels, channels-last", lambda a, b: torch.cat([a, b], 1), IMAGES.last, IMAGES.last)
    yield forward("cat of short rows", lambda a, b: torch.cat([a, b], 1), SHORT_ROWS, r(N << 18, 1))
    yield forward("stack, last", lambda a, b: torch.stack([a, b], -1), FLAT, FLAT)
    yield forward("flip", lambda x: x.flip(-1), PHOTOS)
    yield forward("roll", lambda x: x.roll((3, 3), (1, 2)), r(N * 4, 56, 56, 96))
    yield both("repeat", lambda x: x.repeat(1, 4), r(N * 2048, 200))
    yield forward("repeat_interleave", lambda x: x.repeat_interleave(4, 1), r(N, 8, 512, 128))
    yield forward("tril", torch.tril, r(N * 2, 1024, 1024))
    for mode in ("constant", "reflect", "replicate"):
        yield both(f"pad, {mode}", lambda x, mode=mode: F.pad(x, (2, 2, 2, 2), mode), IMAGES)
    yield both("pixel shuffle", lambda x: F.pixel_shuffle(x, 2), IMAGES)
    yield both("unfold", lambda x: F.unfold(x, 3, padding=1), r(N, 64, 56, 56))
    yield both("windows of a sound", lambda x: x.unfold(1, 400, 160).contiguous(), r(N * 2, 480_000))


def indexing() -> Iterator[Op]:
    rows, edges = N * 4096, N * 32768
    yield both("embedding", lambda w, i: F.embedding(i, w), r(N * 2000, 768), r(N * 2048).below(N * 2000))
    yield both("embedding, colliding", lambda w, i: F.embedding(i, w), r(2, 768), r(N * 2048).below(2))
    yield both("embedding bag", lambda w, i: F.embedding_bag(i, w), r(rows, 64), r(N * 1024, 30).below(rows))
    yield both("index_select of columns", lambda x, i: x.index_select(1, i), TOKENS, r(500).below(768))
    yield both("index by rows", lambda x, i: x[i], r(rows, 32), r(edges).below(rows))
    yield both("index by pairs", lambda x, i, j: x[i, j], TOKENS, r(N << 18).below(N * 2048), r(N << 18).below(768))
    yield both("gather along rows", lambda x, i: x.gather(1, i), TOKENS, TOKENS.below(768))
    yield both("gather along columns", lambda x, i: x.gather(0, i), TOKENS, TOKENS.below(N * 2048))
    for how, end in (("spread", rows), ("colliding", 4)):
        index = r(edges).below(end)
        yield forward(f"index_add, {how}", lambda x, i, v: x.index_add(0, i, v), r(rows, 32), index, r(edges, 32))
        yield forward(f"scatter_add, {how}", lambda x, i, v: x.scatter_add(0, i, v), r(rows), FLAT.below(end), FLAT)
    yield forward(
        "scatter_reduce, amax",
        lambda x, i, v: x.scatter_reduce(0, i[:, None].expand_as(v), v, "amax"),
        *(r(rows, 32), r(edges).below(rows), r(edges, 32)),
    )
    yield both("masked_fill", lambda x, m: x.masked_fill(m, -1e4), r(N * 6, 512, 512), r(512, 512).mask)
    yield both("index by a mask", lambda x, m: x[m], FLAT, FLAT.mask)
    yield forward("masked_scatter", torch.masked_scatter, FLAT, FLAT.mask, FLAT)
    yield forward("nonzero", torch.nonzero, FLAT.mask)
    yield forward("nonzero, sparse, 4-D", torch.nonzero, IMAGES.then(lambda x: x > 2.5))
    yield forward("one_hot", lambda i: F.one_hot(i, 100), r(N * 16384).below(100))


def ordering() -> Iterator[Op]:
    keys = r(N << 19)
    for shape, x in (("one row", keys), ("logits", r(N * 2, 128256)), ("short rows", r(N << 15, 7))):
        yield forward(f"sort, {shape}", lambda x: x.sort().values, x)
    yield forward("argsort, int64", lambda x: x.argsort(stable=True), keys.below(10**5))
    yield forward("topk 50, logits", lambda x: x.topk(50).values, LOGITS)
    yield forward("topk 8 of 64", lambda x: x.topk(8).values, r(N * 8192, 64))
    yield forward("topk 2000, one row", lambda x: x.topk(2000).values, keys)
    yield forward("median, one row", torch.median, keys)
    yield forward("median of 7", lambda x: x.median(1).values, r(N << 15, 7))
    yield forward("kthvalue", lambda x: x.kthvalue(100).values, r(N * 512, 768))
    yield forward("unique", torch.unique, keys.below(10**5))
    yield forward("unique, with inverse", lambda x: x.unique(return_inverse=True)[1], keys.below(10**5))
    yield forward("unique_consecutive", torch.unique_consecutive, FLAT.below(2))
    for shape, x in (("one row", FLAT), ("logits", LOGITS), ("short rows", SHORT_ROWS)):
        yield forward(f"cumsum, {shape}", lambda x: x.cumsum(-1), x.positive)
    yield forward("cumsum, columns", lambda x: x.cumsum(0), TOKENS.positive)
    yield forward("cummax", lambda x: x.cummax(1).values, TOKENS)
    yield forward("searchsorted", torch.searchsorted, r(4096).then(lambda x: x.sort().values), keys)
    yield forward("bincount", torch.bincount, FLAT.below(1000))
    yield forward("histc", lambda x: x.histc(256, -4, 4), FLAT)


def pooling() -> Iterator[Op]:
    for layout, x in (("", IMAGES), (", channels-last", IMAGES.last)):
        yield both(f"max pool 3 x 3{layout}", lambda x: F.max_pool2d(x, 3, 2, 1), x)
        yield both(f"average pool 3 x 3{layout}", lambda x: F.avg_pool2d(x, 3, 1, 1), x)
        yield both(f"adaptive average pool{layout}", lambda x: F.adaptive_avg_pool2d(x, 6), x)
        yield both(f"nearest, twice as large{layout}", lambda x: F.interpolate(x, scale_factor=2), x)
        yield both(f"bilinear{layout}", lambda x: F.interpolate(x, (80, 80), mode="bilinear"), x)
    yield both("max pool 5 x 5, stride 1", lambda x: F.max_pool2d(x, 5, 1, 2), r(N * 4, 256, 20, 20))
    yield both("max pool, 1-D", lambda x: F.max_pool1d(x, 4), SOUNDS)
    yield both("max pool, 3-D", lambda x: F.max_pool3d(x, 2), VOLUMES)
    yield both("average pool, 3-D", lambda x: F.avg_pool3d(x, 2), VOLUMES)
    yield both("linear, 1-D", lambda x: F.interpolate(x, 4000, mode="linear"), SOUNDS)
    yield both("bicubic", lambda x: F.interpolate(x, (512, 512), mode="bicubic"), PHOTOS)
    yield forward("bilinear, antialiased", lambda x: F.interpolate(x, 224, mode="bilinear", antialias=True), PHOTOS)
    yield both("trilinear", lambda x: F.interpolate(x, (32, 64, 64), mode="trilinear"), r(N, 8, 24, 48, 48))
    grid = r(N * 4, 56, 56, 2).then(torch.tanh)
    yield both("grid_sample", lambda x, grid: F.grid_sample(x, grid, align_corners=False), IMAGES, grid)


def losses() -> Iterator[Op]:
    yield both("cross-entropy", F.cross_entropy, LOGITS, r(N * 8).below(128256))
    yield both(
        "cross-entropy, smoothed",
        lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1),
        *(TOKENS, r(N * 2048).below(768)),
    )
    yield both("cross-entropy of pixels", F.cross_entropy, r(N * 2, 21, 192, 192), r(N * 2, 192, 192).below(21))
    yield both("binary cross-entropy", F.binary_cross_entropy, FLAT.chances, FLAT.chances.fixed)
    yield both("binary cross-entropy of logits", F.binary_cross_entropy_with_logits, FLAT, FLAT.chances.fixed)
    yield both("mse", F.mse_loss, FLAT, FLAT.positive.fixed)
    yield both("smooth l1", F.smooth_l1_loss, FLAT, FLAT.positive.fixed)
    yield both(
        "ctc",
        lambda x, y: F.ctc_loss(x.log_softmax(2), y + 1, [300] * len(y), [60] * len(y)),
        *(r(300, N * 4, 32), r(N * 4, 60).below(31)),
    )


def products() -> Iterator[Op]:
    yield both("linear", F.linear, r(N * 256, 768), r(3072, 768), r(3072))
    yield both("linear, bf16", F.linear, r(N * 256, 768).bf16, r(768, 768).bf16)
    yield both("linear, 3 outputs", F.linear, r(N * 16384, 64), r(3, 64))
    yield both("linear, odd sizes", F.linear, r(N * 333, 517), r(1001, 517))
    yield forward("matrix by vector", torch.mv, r(N * 1024, 4096), r(4096))
    yield forward("vector by matrix", torch.matmul, r(4096), r(4096, N * 1024))
    yield forward("dot", torch.dot, FLAT.positive, FLAT.positive)
    yield forward("outer", torch.outer, r(N * 1024), r(2048))
    yield forward("Gram matrix", lambda x: x @ x.t(), r(64, N * 32768))
    yield both("products of 4 x 4", torch.bmm, r(N << 15, 4, 4), r(N << 15, 4, 4))
    yield both("products of 49 x 32", torch.bmm, r(N * 512, 49, 32), r(N * 512, 32, 49))
    yield forward("fp64 product", lambda a, b: a.double() @ b.double(), r(N * 128, 1024), r(1024, 1024))
    yield both("cdist", torch.cdist, r(N, 1024, 3), r(N, 1024, 3).positive)
    yield forward("cdist, 1-norm", lambda a, b: torch.cdist(a, b, 1), r(N * 256, 64), r(256, 64))
    attention = F.scaled_dot_product_attention
    yield both("attention, causal", lambda *x: attention(*x, is_causal=True), *[r(N, 8, 512, 64).chances] * 3)
    windows = r(N * 64, 3, 49, 32).chances
    yield both("attention, small windows", attention, windows, windows, windows, r(3, 49, 49).fixed)


def convolutions() -> Iterator[Op]:
    def padded(function: Callable[..., torch.Tensor], **options: int) -> Callable[..., torch.Tensor]:
        return lambda x, w: function(x, w, padding=w.shape[-1] // 2 * options.get("dilation", 1), **options)

    planes = r(N * 2, 64, 56, 56)
    yield both("3 x 3", padded(F.conv2d), planes, r(64, 64, 3, 3))
    yield both("3 x 3, dilated", padded(F.conv2d, dilation=4), planes, r(64, 64, 3, 3))
    yield both("3 x 3, in groups", padded(F.conv2d, groups=24), IMAGES, r(96, 4, 3, 3))
    yield both("1 x 1, channels-last", F.conv2d, IMAGES.last, r(24, 96, 1, 1))
    yield both("stem", padded(F.conv2d, stride=2), r(N * 2, 3, 224, 224).fixed, r(64, 3, 7, 7))
    yield both("to 3 channels", padded(F.conv2d), r(N, 64, 128, 128), r(3, 64, 3, 3))
    yield both("patches", lambda x, w: F.conv2d(x, w, stride=16), r(N * 2, 3, 224, 224).fixed, r(768, 3, 16, 16))
    for layout, x in (("", IMAGES), (", channels-last", IMAGES.last)):
        yield both(f"depthwise 7 x 7{layout}", padded(F.conv2d, groups=96), x, r(96, 1, 7, 7))
    yield both("transposed", lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1), planes, r(64, 32, 4, 4))
    yield both("1-D", padded(F.conv1d), SOUNDS, r(192, 192, 3))
    yield both("1-D, depthwise 31", padded(F.conv1d, groups=192), SOUNDS, r(192, 1, 31))
    yield both("1-D, on a waveform", lambda x, w: F.conv1d(x, w, stride=5), r(N, 1, 32000).fixed, r(512, 1, 10))
    yield both("3-D", padded(F.conv3d), r(N, 32, 16, 24, 24), r(32, 32, 3, 3, 3))


def others() -> Iterator[Op]:
    yield drawn("rand", torch.rand_like, FLAT)
    yield drawn("randn", torch.randn_like, FLAT)
    yield drawn("randint", lambda x: torch.randint_like(x, 1000), FLAT.below(2))
    yield drawn("dropout", lambda x: F.dropout(x, 0.1), FLAT)
    yield drawn("bernoulli", torch.bernoulli, FLAT.chances)
    yield drawn("randperm", lambda x: torch.randperm(len(x), device=x.device), r(N << 18))
    yield drawn("multinomial", lambda x: torch.multinomial(x, 1), r(N * 32768, 16).chances)
    yield forward("arange", lambda x: torch.arange(len(x), device=x.device), FLAT)
    yield forward("rfft of 400", lambda x: torch.view_as_real(torch.fft.rfft(x)), r(N * 3000, 400))
    yield forward("fft2", lambda x: torch.view_as_real(torch.fft.fft2(x)), r(N * 16, 256, 256))


def cases() -> Iterator[Case]:
    families = pointwise, reductions, norms, movement, indexing, ordering, pooling, losses, products, convolutions
    for family in (*families, others):
        for op in family():
            yield op.case(family.__name__, is_backward=False)
            if op.has_backward:
                yield op.case(family.__name__, is_backward=True)
