"""How a length is factored: into passes over memory, and each pass into stages of butterflies."""

import functools
import itertools

from torch_ocl.plan.layout import Shape

PRIMES = (2, 3, 5, 7, 11, 13)  # that have a butterfly


def is_smooth(length: int) -> bool:
    """Whether every prime factor has a butterfly."""
    for prime in PRIMES:
        while length % prime == 0:
            length //= prime
    return length == 1


def padded(least: int) -> int:
    """A length from `least` up that is mostly a power of two."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))


def stages(length: int, widest: int) -> Shape:
    """The radices of a smooth length. Its twos are shared evenly among radices up to `widest`, and come first."""
    twos = (length & -length).bit_length() - 1
    count = -(-twos // (widest.bit_length() - 1))
    radices = [1 << (twos + index) // count for index in reversed(range(count))]
    length >>= twos
    for prime in PRIMES[1:]:
        while length % prime == 0:
            radices.append(prime)
            length //= prime
    return tuple(radices) or (1,)


def passes(length: int, longest: int) -> Shape:
    """The fewest factors of a smooth length that are at most `longest`, as even as they can be."""
    return next(filter(None, (_factors(length, longest, count) for count in itertools.count(1))))


@functools.lru_cache(4096)
def _factors(length: int, longest: int, count: int) -> Shape | None:
    if count == 1:
        return (length,) if length <= longest else None
    for largest in range(2, longest + 1):
        is_candidate = length % largest == 0 and largest**count >= length
        if is_candidate and (rest := _factors(length // largest, largest, count - 1)):
            return (largest, *rest)
    return None
