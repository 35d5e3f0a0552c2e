# REQUIRES: numpy
# RUN: %python %s

import numpy as np
from qfuse.sampling import Sampler

CHANCES = np.array([0.05, 0.5, 0.15, 0.3, 1e-9])
for options, weights in (
    ({"temperature": 0}, [0, 1, 0, 0, 0]),
    ({"temperature": 1}, CHANCES),
    ({"temperature": 0.5}, CHANCES**2),
    ({"temperature": 1, "top_k": 3}, [0, 0.5, 0.15, 0.3, 0]),
    ({"temperature": 1, "top_p": 0.7}, [0, 0.5, 0, 0.3, 0]),
    ({"temperature": 1, "top_k": 2, "top_p": 0.6}, [0, 1, 0, 0, 0]),
):
    sampler = Sampler(**options, seed=0)
    counts = np.bincount([sampler(np.log(CHANCES) + 500) for _ in range(4000)], minlength=5)
    assert np.allclose(counts / 4000, weights / np.sum(weights), atol=0.025), (options, counts)
    assert not counts[np.equal(weights, 0)].any()

# A repeated token's logit moves away from the top, whatever its sign.
for logits, seen, best in (([3, 2, 1], [0, 0], 1), ([-2, -3, -5], [0], 1), ([3, 1, 0], [0], 0)):
    assert Sampler(repetition_penalty=2)(np.array(logits, np.float32), seen) == best
