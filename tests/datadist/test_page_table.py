"""IndexMapper, and the gather of a batch's page-table rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datadist import Status
from datadist.tiers import IndexMapper, Stream, copy_batch_block_offsets_to_device
from tests.datadist.sides import PATIENCE, refused


def gather(*arguments):
    with Stream() as stream:
        copy_batch_block_offsets_to_device(*arguments, stream).wait(PATIENCE)


def table(rows, pools=1, blocks=4, dtype=np.int32):
    return np.full((pools, rows, 2, blocks), 77, dtype)


def test_indices_are_reused_and_rows_follow_the_batch():
    mapper = IndexMapper(4, 2)
    assert [mapper.add_new_sequence(id) for id in (10, 11, 12)] == [0, 1, 2]
    mapper.remove_sequence(11)
    assert mapper.add_new_sequence(13) == 1

    wide, narrow = (mapper.get_copy_index([12, 10, 13], 1, beams) for beams in (2, 1))

    assert (wide.tolist(), narrow.tolist(), wide.dtype) == ([4, 0, 1, 2, 3], [4, 0, 2], np.int32)


@given(st.lists(st.integers(0, 7)))
def test_a_new_sequence_always_gets_the_lowest_free_index(toggled):
    mapper, model = IndexMapper(8, 1), {}
    for id in toggled:
        if id in model:
            assert mapper.get_index(id) == model.pop(id)
            mapper.remove_sequence(id)
        else:
            model[id] = min(set(range(8)) - set(model.values()))
            assert mapper.add_new_sequence(id) == model[id]
    assert len(mapper) == len(model)


@pytest.mark.parametrize(
    ("act", "status"),
    [
        (lambda mapper: mapper.add_new_sequence(1), Status.LLM_REPEAT_REQUEST),
        (lambda mapper: mapper.add_new_sequence(2), Status.LLM_NO_FREE_BLOCK),
        (lambda mapper: mapper.get_index(2), Status.LLM_KV_CACHE_NOT_EXIST),
        (lambda mapper: mapper.remove_sequence(2), Status.LLM_KV_CACHE_NOT_EXIST),
        (lambda mapper: mapper.get_copy_index([2], 0, 1), Status.LLM_KV_CACHE_NOT_EXIST),
        (lambda mapper: mapper.get_copy_index([1], 2, 1), Status.LLM_PARAM_INVALID),
        (lambda mapper: mapper.get_copy_index([1], -1, 1), Status.LLM_PARAM_INVALID),
        (lambda mapper: mapper.get_copy_index([1], 0, 0), Status.LLM_PARAM_INVALID),
        (lambda mapper: mapper.get_copy_index([1], 0, 3), Status.LLM_PARAM_INVALID),
        (lambda mapper: IndexMapper(0, 1), Status.LLM_PARAM_INVALID),
        (lambda mapper: IndexMapper(1 << 20, 1 << 20), Status.LLM_PARAM_INVALID),
    ],
)
def test_a_mistake_changes_nothing(act, status):
    mapper = IndexMapper(1, 2)
    mapper.add_new_sequence(1)

    with refused(status):
        act(mapper)

    assert (len(mapper), mapper.get_index(1)) == (1, 0)


def test_v_follows_k_and_other_rows_stay():
    source, target = table(3), table(3)
    source[0, 0, 0], source[0, 2, 0] = [0, 2, -1, -1], [8, 4, 6, -1]

    gather(source, target, [2, 0], False)

    assert target[0].tolist() == [
        [[8, 4, 6, -1], [9, 5, 7, -1]],
        [[0, 2, -1, -1], [1, 3, -1, -1]],
        [[77] * 4] * 2,
    ]


def test_v_can_equal_k_in_every_pool():
    source = np.random.default_rng(0).integers(-1, 99, (3, 5, 2, 8), np.int32)
    target = table(4, pools=3, blocks=8)
    rows = np.array([4, 1, 1, 0], np.int32)

    gather(source, target, rows, True)

    assert np.array_equal(target, source[:, rows][:, :, [0, 0]])


def test_torch_tensors_are_tables_too():
    import torch

    source, target = (
        torch.arange(16, dtype=torch.int32).view(1, 2, 2, 4),
        torch.from_numpy(table(1)),
    )

    gather(source, target, torch.tensor([1]), False)

    assert target.flatten().tolist() == [8, 9, 10, 11, 9, 10, 11, 12]


def test_an_empty_index_does_nothing():
    target = table(1)

    gather(table(1) + 1, target, [], False)

    assert np.array_equal(target, table(1))


@pytest.mark.parametrize(
    ("source", "target", "rows", "cause"),
    [
        (table(2), table(2), [2], "row 2 is outside"),
        (table(2), table(2), [-1], "row -1 is outside"),
        (table(2), table(1), [0, 1], "1 rows for 2"),
        (table(2, blocks=6), table(2, blocks=6), [0], "multiple of 4"),
        (table(2), table(2, blocks=8), [0], "blocks per row"),
        (table(2), table(2, pools=2), [0], "pools"),
        (table(2, dtype=np.int64), table(2), [0], "int32"),
        (table(2), table(4)[:, ::2], [0], "contiguous"),
        (*[table(2)] * 2, [0], "overlap"),
    ],
)
def test_tables_that_do_not_fit_are_refused(source, target, rows, cause):
    with refused(Status.LLM_PARAM_INVALID, cause):
        gather(source, target, rows, False)
