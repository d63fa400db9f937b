"""Who may use which KV block."""

from collections import Counter
from collections.abc import Iterable


class BlockAllocator:
    """A block is free when its last holder, a sequence or the agent, has let go of it."""

    def __init__(self, num_blocks: int, block_size: int) -> None:
        self.total = num_blocks
        self.block_size = block_size
        self._free = list(reversed(range(num_blocks)))
        self._holders: Counter[int] = Counter()

    @property
    def free(self) -> int:
        return len(self._free)

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def allocate(self, count: int) -> list[int]:
        blocks = [self._free.pop() for _ in range(count)]
        self.hold(blocks)
        return blocks

    def hold(self, blocks: Iterable[int]) -> None:
        self._holders.update(blocks)

    def release(self, blocks: list[int]) -> None:
        # In reverse, so that neighbours are handed out in order and travel as one range.
        for block in reversed(blocks):
            self._holders[block] -= 1
            if self._holders[block] == 0:
                del self._holders[block]
                self._free.append(block)
