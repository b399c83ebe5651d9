"""The short form of the fuzzers: inputs from a seeded generator, with no coverage to guide it."""

import random

from tools.fuzz.targets import RAW

_LIES = [bytes(4), b"\xff" * 4, b"\xff\xff\xff\0", b"\0\0\xff\xff", b"\1\0\0\0", b"\0\0\0\1", b"\0\0\0\x80"]


def inputs(target, count, seed=0):
    rng, seeds = random.Random(seed), target.seeds()
    takes_choices = any(data.startswith(RAW) for data in seeds)
    for _ in range(count):
        if takes_choices and rng.random() < 0.85:
            yield rng.randbytes(rng.choice([12, 24, 32, 48, 96, 256]))
            continue
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.choice([1, 1, 2, 4, 16])):
            at = rng.randrange(len(data) + 1)
            new = rng.choice([rng.choice(_LIES), rng.randbytes(1), b"", data[rng.randrange(at + 1) :][:40]])
            data[at : at + rng.choice([len(new), len(new), 0, 30])] = new
        yield bytes(data)
