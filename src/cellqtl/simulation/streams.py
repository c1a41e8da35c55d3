"""Random numbers that depend on the seed and on what they are for, never on the order of the work."""

from zlib import crc32

import numpy as np


def stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    """The generator for one purpose, such as `"cells"`, and for the sample or block that `numbers` name."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(crc32(purpose.encode()), *map(int, numbers))))
