"""Continuous batching: first come, first served, with long prompts cut into chunks."""

from collections import deque

from pd_engine.scheduling.blocks import BlockAllocator
from pd_engine.scheduling.sequence import Chunk, Sequence

MAX_ACTIVE_SEQUENCES = 64
MAX_STEP_TOKENS = 512
# Room for this much output is reserved on admission, so most answers are never preempted.
# Reserving all of `max_tokens` would let one chat with no limit take the whole pool.
RESERVED_OUTPUT_TOKENS = 256


class Scheduler:
    """Every sequence must fit the pool on its own. The oldest can then always finish."""

    def __init__(self, allocator: BlockAllocator) -> None:
        self.allocator = allocator
        self.waiting: deque[Sequence] = deque()
        self.pulling: list[Sequence] = []
        self.running: list[Sequence] = []

    @property
    def stalled(self) -> bool:
        """Sequences wait for blocks, and only the agent has any to give back."""
        return bool(self.waiting) and not self.running and not self.pulling

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        for queue in (self.running, self.pulling, self.waiting):
            if sequence in queue:
                queue.remove(sequence)
                break
        self.allocator.release(sequence.blocks)
        sequence.blocks, sequence.cached = [], 0

    def restart(self, sequence: Sequence) -> None:
        """Drop the sequence's KV. It is next in line to compute it again."""
        self.remove(sequence)
        self.waiting.appendleft(sequence)

    def finish_pull(self, sequence: Sequence) -> None:
        self.pulling.remove(sequence)
        # The last token is computed again, for the logits that the first output comes from.
        sequence.cached = sequence.prompt_length - 1
        self.running.append(sequence)

    def grow(self) -> int:
        """Give every running sequence a slot for its next token. Return how many were preempted."""
        before = len(self.running)
        # The list may shrink under the loop, but only from its end.
        for sequence in self.running:
            if self.allocator.blocks_for(len(sequence.token_ids)) <= len(sequence.blocks):
                continue
            while self.allocator.free == 0 and sequence.blocks:
                self.restart(self.running[-1])
            if sequence.blocks:
                sequence.blocks += self.allocator.allocate(1)
        return before - len(self.running)

    def admit(self) -> list[Sequence]:
        """Give blocks to waiting sequences, in order. Return those that should now pull."""
        to_pull = []
        while self.waiting and len(self.running) + len(self.pulling) < MAX_ACTIVE_SEQUENCES:
            sequence = self.waiting[0]
            tokens = min(len(sequence.token_ids) + RESERVED_OUTPUT_TOKENS, sequence.max_cached)
            wanted = self.allocator.blocks_for(tokens)
            if wanted > self.allocator.free:
                break
            self.waiting.popleft()
            sequence.blocks = self.allocator.allocate(wanted)
            if sequence.lease:
                self.pulling.append(sequence)
                to_pull.append(sequence)
            else:
                self.running.append(sequence)
        return to_pull

    def next_step(self) -> list[Chunk]:
        """One token of every running stream, and as much of the prompts as then fits."""
        chunks, budget = [], MAX_STEP_TOKENS
        for sequence in sorted(self.running, key=lambda s: len(s.token_ids) - s.cached > 1):
            if budget == 0:
                break
            end = min(len(sequence.token_ids), sequence.cached + budget)
            samples = end == len(sequence.token_ids) and sequence.max_tokens > 0
            chunks.append(Chunk(sequence, sequence.cached, end, samples))
            budget -= end - sequence.cached
        return chunks
