"""Turning trees of any size into passes of bounded size."""

import hashlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from rlcd.backbones.protocol import Backend, Prefix, Work
from rlcd.model.forest import Tokens, Tree
from rlcd.sampler.cache import PrefixCache


class Job:
    """A tree on its way through the model. `hidden` gains one state for each finished branch.

    `key` is the start of its trunk that the prefix cache knows it by, unless it bypasses that.
    """

    def __init__(self, tree: Tree, key: Tokens | None) -> None:
        self.tree = tree
        self.key = key
        self.hidden: list[np.ndarray] = []
        self.remaining = tree.size
        self.computed = 0
        self.prefix: Prefix | None = None

    @property
    def done(self) -> bool:
        """Whether every branch has its hidden state."""
        return not self.remaining

    def next_slice(self, room: int) -> Tree:
        """Give the next tokens that fit in `room`, or else just the next branch.

        A bidirectional trunk comes whole, however long it is.
        """
        end = None if self.tree.bidirectional else self.computed + room
        trunk = self.tree.trunk[self.computed : end]
        room -= len(trunk)
        branches: list[Sequence[int]] = []
        for branch in self.tree.branches[len(self.hidden) :]:
            if len(branch) > room and (trunk or branches):
                break
            branches.append(branch)
            room -= len(branch)
        return Tree(trunk, branches, self.computed, self.tree.bidirectional)


class Scheduler:
    """Runs jobs through a back end and its prefix cache. Threads take turns by the pass."""

    def __init__(self, backend: Backend, cache_bytes: int) -> None:
        self.backend = backend
        reuse = backend.prefix_reuse
        self.cache = PrefixCache(0 if reuse == "none" else cache_bytes, whole_only=reuse == "whole")
        self.tokens_computed = 0
        self._lock = threading.Lock()

    def warm_up(self) -> None:
        """Warm up the back end, between other threads' passes."""
        with self._lock:
            self.backend.warm_up()

    def job(self, tree: Tree, cached: bool = True) -> Job:
        """Make a job, in which the tokens that all branches start with are computed once."""
        # A prefix that is only reused whole must end with the state, for a later request's sake.
        tree, reuse = tree.unmarked(), self.backend.prefix_reuse
        shares = reuse == "partial" or (reuse == "whole" and not cached)
        return Job(tree.with_shared_start() if shares else tree, _key(tree) if cached else None)

    def finish(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Run jobs to their end, and give each as it gets there. Like sizes share a pass."""
        waiting = sorted(jobs, key=lambda job: job.remaining)
        while waiting:
            self.run(self.choose(waiting))
            yield from (job for job in waiting if job.done)
            waiting = [job for job in waiting if not job.done]

    def choose(self, waiting: Sequence[Job]) -> list[tuple[Job, Tree]]:
        """Fill one pass from unfinished jobs, which are listed oldest first.

        The oldest is sure of half the pass, so it never starves. The rest goes to the shortest,
        so they are never stuck behind a long one.
        """
        budget = self.backend.pack_tokens
        oldest, *others = waiting
        self._look_up(oldest)
        reserved = min(oldest.remaining, budget // 2)
        room = budget - reserved
        chosen: list[tuple[Job, Tree]] = []
        for job in sorted(others, key=lambda job: job.remaining)[: self.backend.pack_trees - 1]:
            self._look_up(job)
            overtakes = not chosen and job.remaining < oldest.remaining
            if job.remaining > room and not overtakes:
                break
            chosen.append((job, self._slice(job, room)))
            room = max(0, room - chosen[-1][1].size)
        return [(oldest, self._slice(oldest, room + reserved)), *chosen]

    def run(self, chosen: Sequence[tuple[Job, Tree]]) -> None:
        """Run one pass. If it raises, no job has changed."""
        work = [Work(tree, job.prefix, self._keeps(job, tree)) for job, tree in chosen]
        with self._lock:
            hidden, prefixes = self.backend.run(work)
            states = iter(hidden)
            for (job, tree), prefix in zip(chosen, prefixes, strict=True):
                job.hidden += [next(states) for _ in tree.branches]
                job.computed += len(tree.trunk)
                job.remaining -= tree.size
                self.tokens_computed += tree.size
                if prefix is not None:
                    job.prefix = prefix
                    if job.key is not None and job.computed >= len(job.key):
                        self.cache.add(job.key, prefix)
                if job.done:
                    job.prefix = None

    def _slice(self, job: Job, room: int) -> Tree:
        return job.next_slice(room) if self.backend.slicing else job.tree

    def _keeps(self, job: Job, tree: Tree) -> bool:
        new = self.cache.capacity > 0 and job.computed < len(job.key or ())
        return (new or tree.size < job.remaining) and len(tree.trunk) > 0

    def _look_up(self, job: Job) -> None:
        if job.key is not None and not job.computed:
            with self._lock:
                job.computed, job.prefix = self.cache.find(job.key)
            job.remaining -= job.computed


def _key(tree: Tree) -> Tokens:
    """A bidirectional trunk serves only its equal, so its key shares a start with no other."""
    if not tree.bidirectional:
        return tree.trunk
    digest = hashlib.sha256(np.array(tree.trunk, np.int64).tobytes()).digest()
    return (int.from_bytes(digest), *tree.trunk[1:])
