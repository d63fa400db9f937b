from hypothesis import given, settings
from hypothesis import strategies as st

from pd_attach import Lease
from pd_engine.scheduling.blocks import BlockAllocator
from pd_engine.scheduling.scheduler import MAX_STEP_TOKENS, Scheduler
from pd_engine.scheduling.sequence import Sequence

BLOCKS, BLOCK_SIZE = 64, 16
requests = st.tuples(st.integers(1, 600), st.integers(0, 424), st.sampled_from(["", "ok", "fails"]))


@settings(max_examples=60, deadline=None)
@given(st.lists(requests, max_size=8))
def test_every_sequence_finishes_in_blocks_of_its_own(requests):
    scheduler = Scheduler(BlockAllocator(BLOCKS, BLOCK_SIZE))
    sequences = [
        Sequence([0] * length, max_tokens, Lease("p", "1", pull) if pull else None)
        for length, max_tokens, pull in requests
    ]
    for sequence in sequences:
        scheduler.add(sequence)

    while scheduler.waiting or scheduler.running:
        scheduler.grow()
        to_pull = scheduler.admit()
        assert not scheduler.stalled
        for sequence in to_pull:
            lease, sequence.lease = sequence.lease, None
            (scheduler.finish_pull if lease.id == "ok" else scheduler.restart)(sequence)
        held = [block for sequence in sequences for block in sequence.blocks]
        assert len(held) == len(set(held)) == BLOCKS - scheduler.allocator.free
        step(scheduler)

    assert [s.generated for s in sequences] == [s.max_tokens for s in sequences]
    assert scheduler.allocator.free == BLOCKS


def step(scheduler):
    chunks = scheduler.next_step()
    assert sum(chunk.end - chunk.start for chunk in chunks) <= MAX_STEP_TOKENS
    for chunk in chunks:
        sequence = chunk.sequence
        assert sequence.cached == chunk.start < chunk.end <= len(sequence.blocks) * BLOCK_SIZE
        sequence.cached = chunk.end
        sequence.token_ids += [0] * chunk.samples
        if sequence.cached == sequence.max_cached:
            scheduler.remove(sequence)
    return chunks


def test_a_stream_advances_in_every_step_of_a_long_prompt():
    scheduler = Scheduler(BlockAllocator(256, BLOCK_SIZE))
    prompt, stream = Sequence([0] * 2000, 0), Sequence([0], 100)
    scheduler.add(prompt)
    scheduler.add(stream)
    scheduler.admit()
    for _ in range(3):
        assert [chunk.sequence for chunk in step(scheduler)] == [stream, prompt]


def test_a_lent_block_outlives_its_sequence():
    allocator = BlockAllocator(4, BLOCK_SIZE)
    blocks = allocator.allocate(3)
    allocator.hold(blocks[:2])
    allocator.release(blocks)
    assert sorted(allocator.allocate(allocator.free)) == [2, 3]
    allocator.release(blocks[:2])
    assert allocator.allocate(allocator.free) == [0, 1]
