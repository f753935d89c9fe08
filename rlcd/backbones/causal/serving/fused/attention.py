"""Forest attention from per-token tables, so that one launch serves any mix of trees.

A row of `x` holds the query heads (each followed by its gate, if `GATED`), the key heads and the
value heads. A row of `store` holds one slot's keys and then its values.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit(do_not_specialize=["count"])
def rotate(
    x: tensor,
    queries: tensor,
    store: tensor,
    query_norm: tensor,
    key_norm: tensor,
    cos: tensor,
    sin: tensor,
    positions: tensor,
    slots: tensor,
    count: tensor,
    EPSILON: constexpr,
    HEADS: constexpr,
    KEY_HEADS: constexpr,
    DIM: constexpr,
    HALF: constexpr,
    GATED: constexpr,
    ROWS: constexpr,
) -> None:
    """Normalise and rotate one query or key head of some tokens, and put keys and values away."""
    query_heads: constexpr = HEADS * (1 + GATED)
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    head, dims, real = tl.program_id(1), tl.arange(0, DIM)[None], rows < count
    column = tl.where(head < HEADS, head * (1 + GATED), head - HEADS + query_heads)
    source = x + (rows * (query_heads + 2 * KEY_HEADS) + column) * DIM
    partners = tl.where(dims < HALF, dims + HALF, dims - HALF)
    own = tl.load(source + dims, real, 0.0).to(tl.float32)
    other = tl.load(source + partners, real, 0.0).to(tl.float32)
    if query_norm is not None:
        scale = tl.rsqrt(tl.sum(own * own, 1) / DIM + EPSILON)[:, None]
        own *= scale * tl.where(head < HEADS, tl.load(query_norm + dims), tl.load(key_norm + dims))
        other *= scale * tl.where(
            head < HEADS, tl.load(query_norm + partners), tl.load(key_norm + partners)
        )
    angle, turned = tl.load(positions + rows, real, 0) * HALF + dims % HALF, dims < 2 * HALF
    other *= tl.where(dims < HALF, -1.0, 1.0) * tl.load(sin + angle)
    own = tl.where(turned, own * tl.load(cos + angle) + other, own)
    if head < HEADS:
        tl.store(queries + (rows * HEADS + head) * DIM + dims, own, real)
    else:
        at = store + (tl.load(slots + rows, real, 0) * 2 * KEY_HEADS + head - HEADS) * DIM + dims
        # A masked value still meets a zero weight, and would turn another tree's sum into NaN. So
        # the key takes on the fault, which then reaches just the tokens that see it.
        value = tl.load(source + KEY_HEADS * DIM + dims, real, 0.0).to(tl.float32)
        finite = tl.abs(value) < float("inf")
        sound = tl.min(finite.to(tl.int32), 1)[:, None] == 1
        tl.store(at, tl.where(sound, own, float("nan")), real)
        tl.store(at + KEY_HEADS * DIM, tl.where(finite, value, 0.0), real)


@triton.jit
def _absorb(
    total: tensor,
    mass: tensor,
    peak: tensor,
    query: tensor,
    keys: tensor,
    low: tensor,
    high: tensor,
    sight: tensor,
    SCALE: constexpr,
    KEY_HEADS: constexpr,
    DIM: constexpr,
    KEYS: constexpr,
    MASKED: constexpr,
) -> tuple[tensor, tensor, tensor]:
    """Add slots `low:high` to a running softmax: its weighted sum, its mass and its peak."""
    root, fork, start, last = sight
    for first in range(low, high, KEYS):
        slots = first + tl.arange(0, KEYS)
        at = keys + slots[:, None] * 2 * KEY_HEADS * DIM + tl.arange(0, DIM)[None]
        if MASKED:
            real, j = slots[:, None] < high, slots[None]
            key, value = tl.load(at, real, 0.0), tl.load(at + KEY_HEADS * DIM, real, 0.0)
            seen = (j < high) & (j >= root) & (j <= last) & ((j < fork) | (j >= start))
            scores = tl.where(seen, tl.dot(query, tl.trans(key)) * SCALE, float("-inf"))
        else:
            key, value = tl.load(at), tl.load(at + KEY_HEADS * DIM)
            scores = tl.dot(query, tl.trans(key)) * SCALE
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        total = tl.dot(weights.to(value.dtype), value, total * fade[:, None])
        mass, peak = mass * fade + tl.sum(weights, 1), higher
    return total, mass, peak


@triton.jit(do_not_specialize=["count"])
def attend(
    x: tensor,
    queries: tensor,
    store: tensor,
    roots: tensor,
    forks: tensor,
    starts: tensor,
    lasts: tensor,
    count: tensor,
    SCALE: constexpr,
    HEADS: constexpr,
    KEY_HEADS: constexpr,
    DIM: constexpr,
    GATED: constexpr,
    ROWS: constexpr,
    KEYS: constexpr,
) -> None:
    """Replace one head of some queries by what they attend to. `SCALE` is in base 2."""
    # Late tokens see the most, so they go first.
    head, tile = tl.program_id(0), tl.num_programs(1) - 1 - tl.program_id(1)
    wanted = (tile * ROWS + tl.arange(0, ROWS))[:, None]
    rows, dims = tl.minimum(wanted, count - 1), tl.arange(0, DIM)[None]
    root, fork = tl.load(roots + rows), tl.load(forks + rows)
    start, last = tl.load(starts + rows), tl.load(lasts + rows)
    at = queries + (rows * HEADS + head) * DIM + dims
    query, keys = tl.load(at), store + head // (HEADS // KEY_HEADS) * DIM

    # Three runs of slots: what all these tokens see, the rest of their trunks, and their branches.
    first, trunks_end = tl.min(root), tl.max(fork)
    common = tl.where(tl.max(root) == first, first + (tl.min(fork) - first) // KEYS * KEYS, first)
    branches = tl.maximum(tl.min(start), trunks_end)
    sums = (
        tl.zeros((ROWS, DIM), tl.float32),
        tl.zeros((ROWS,), tl.float32),
        tl.full((ROWS,), -1e30, tl.float32),
    )
    sight = root, fork, start, last
    sums = _absorb(*sums, query, keys, first, common, sight, SCALE, KEY_HEADS, DIM, KEYS, False)
    sums = _absorb(*sums, query, keys, common, trunks_end, sight, SCALE, KEY_HEADS, DIM, KEYS, True)
    end = tl.max(last) + 1
    sums = _absorb(*sums, query, keys, branches, end, sight, SCALE, KEY_HEADS, DIM, KEYS, True)
    out = sums[0] / sums[1][:, None]
    if GATED:
        gates = x + (rows * 2 * (HEADS + KEY_HEADS) + 2 * head + 1) * DIM + dims
        out *= tl.sigmoid(tl.load(gates).to(tl.float32))
    tl.store(at, out, wanted < count)
