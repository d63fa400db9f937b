from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pd_operator.planner.links import spread_links

SIZES = st.integers(1, 20)


def fresh(decodes, prefills, limit):
    names = [f"p{n}" for n in range(prefills)]
    return spread_links({f"d{n}": () for n in range(decodes)}, names, limit), names


def made(before, after):
    return sum(len(peers - before.get(decode, set())) for decode, peers in after.items())


@given(SIZES, SIZES, SIZES)
def test_links_are_bounded_even_and_stable(decodes, prefills, limit):
    links, names = fresh(decodes, prefills, limit)
    assert {len(peers) for peers in links.values()} == {min(limit, prefills)}
    load = Counter(dict.fromkeys(names, 0))
    load.update(peer for peers in links.values() for peer in peers)
    assert max(load.values()) - min(load.values()) <= 1
    assert spread_links(links, names, limit) == links


@given(SIZES, SIZES, SIZES)
def test_a_new_prefill_moves_only_its_own_share(decodes, prefills, limit):
    before, names = fresh(decodes, prefills, limit)
    after = spread_links(before, [*names, "new"], limit)
    assert made(before, after) == sum("new" in peers for peers in after.values())


@given(SIZES, SIZES, SIZES)
def test_a_new_decode_moves_no_other_link(decodes, prefills, limit):
    before, names = fresh(decodes, prefills, limit)
    after = spread_links(before | {"new": ()}, names, limit)
    assert {decode: after[decode] for decode in before} == before


@given(SIZES, SIZES, SIZES)
def test_a_lost_prefill_moves_little_more_than_its_own_links(decodes, prefills, limit):
    before, names = fresh(decodes, prefills, limit)
    after = spread_links(before, names[1:], limit)
    assert made(before, after) <= 2 * sum(names[0] in peers for peers in before.values())
