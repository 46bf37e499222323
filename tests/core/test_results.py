import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from zoo.core.results import ranking


@given(st.integers(0, 5000), st.integers(1, 20), st.integers(0, 99))
def test_a_ranking_is_a_stable_sort_without_what_is_ruled_out(count, top, seed):
    scores = np.random.default_rng(seed).integers(-1, 10 * seed + 1, count).astype(np.float32)
    scores[scores < 0] = -math.inf
    best = sorted((i for i in range(count) if scores[i] >= 0), key=lambda i: -scores[i])[:top]
    assert ranking(scores, range(count), top) == [{"label": i, "score": scores[i]} for i in best]
