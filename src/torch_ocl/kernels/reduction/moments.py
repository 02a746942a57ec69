"""The reducer behind variances and the norms' statistics."""

import torch

from torch_ocl.kernels.reduction.reducers import Field, Reducer


def _moments(**scales: str) -> Reducer:
    """The `mean` of x, and for each name the sum of the squares about it, with each factor scaled.

    A run of elements is summed about an origin, which needs no division and loses nothing to a large mean. Meanwhile
    `mean` is that origin and `drift` sums the distances from it. The origin is the first element, and settling moves
    it to the mean so far, in case that one was an outlier.

    Once the state is closed, `drift` is what rounding took from `mean`: beside a large mean, that is a fair part of the
    gap between two runs. Runs merge by the formula of Chan, Golub and LeVeque.
    """

    def squares(statement: str) -> str:
        return " ".join(statement.format(name=name, scale=scale) for name, scale in scales.items())

    return Reducer(
        tuple(Field(name, "0") for name in ("count", "mean", "drift", *scales)),
        take=f"""
            a.mean = a.count == 0 ? x : a.mean;
            a.count += 1;
            a.drift += x - a.mean;
            {squares("a.{name} += ((x - a.mean){scale}) * ((x - a.mean){scale});")}""",
        settle=f"""
            const T origin = a.mean + a.drift * native_recip(MAX(a.count, (T)1));
            const T move = origin - a.mean;
            const T drift = a.drift - a.count * move;
            {squares("a.{name} -= (move{scale}) * ((a.drift + drift){scale});")}
            a.mean = origin;
            a.drift = drift;""",
        close=f"""
            const T offset = a.drift / MAX(a.count, (T)1);
            {squares("a.{name} -= (a.drift{scale}) * (offset{scale}); a.{name} = a.{name} < 0 ? (T)0 : a.{name};")}
            const T mean = a.mean + offset;
            a.drift = offset - (mean - a.mean);
            a.mean = mean;""",
        merge=f"""
            const T origin = a.count == 0 ? b.mean : a.mean;
            const T gap = (b.mean - origin) + (b.drift - a.drift);
            const T step = gap * (b.count / MAX(a.count + b.count, (T)1));
            {squares("a.{name} += b.{name} + (a.count * (step{scale})) * (gap{scale});")}
            const T offset = a.drift + step;
            a.mean = origin + offset;
            a.drift = offset - (a.mean - origin);
            a.count += b.count;""",
    )


MOMENTS = _moments(squares="")


def spread(dtype: torch.dtype, roots: bool) -> tuple[Reducer, str]:
    """A reducer, and the variance or its root as an expression of its state and of `freedom`.

    The squares of float32's range do not fit in it, so they are also summed at a larger and at a smaller scale.
    """

    def of(name: str, unit: str) -> str:
        return f"sqrt(a.{name} / freedom) * {unit}" if roots else f"a.{name} / freedom * {unit} * {unit}"

    plain = of("squares", "1")
    if dtype in (torch.float16, torch.float64):
        return MOMENTS, plain
    value = f"a.squares < 0x1p-60f ? {of('small', '0x1p-90f')} : a.squares < 0x1p100f ? {plain} : "
    return _moments(squares="", large=" * 0x1p-90f", small=" * 0x1p90f"), value + of("large", "0x1p90f")
