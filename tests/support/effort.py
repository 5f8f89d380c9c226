"""How hard the seeded tests try. `make soak` raises it, and takes a new seed."""

import os
import random

from hypothesis import HealthCheck, seed, settings

FACTOR = int(os.environ.get("OCIWRAP_TEST_EFFORT", "1"))
SEED = int(os.environ.get("OCIWRAP_TEST_SEED", "1"))


def examples(count):
    """Tests that share a fixture between examples set it up anew in each."""
    chosen = settings(
        max_examples=count * FACTOR,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(SEED)(chosen(test))


def mutants(samples, count, tokens=()):
    """Each is a sample with a few bytes cut, flipped, repeated, or replaced by a token."""
    generator = random.Random(SEED)
    for _ in range(count * FACTOR):
        data = bytearray(generator.choice(samples))
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(len(data) + 1)
            end = start + generator.choice([0, 1, 1, 4, 8, 50])
            pieces = [
                b"",
                generator.randbytes(end - start),
                b"\xff" * (end - start),
                data[start:end] * 2,
            ]
            data[start:end] = generator.choice([*pieces, *tokens])
        yield bytes(data)
