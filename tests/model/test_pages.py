from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import rlcd
from rlcd.model.pages import deal_pages

NAMES = [f"n{number:02}" for number in range(11)]


@pytest.fixture
def paged(base):
    model = rlcd.load(base(), precision="fp32")
    model.renderer.frame = replace(model.renderer.frame, page_options=4)
    return model


def ask(model, names, instructions="Which?"):
    answer = model.decide("a state", {"q": rlcd.Choice(instructions, dict.fromkeys(names))})
    return answer["q"]["probabilities"]


@pytest.mark.parametrize("count", [9, 16, 17, 77, 255])
def test_pages_are_even_and_hold_each_option_once(count):
    pages = deal_pages(range(count), 8)
    assert sorted(option for page in pages for option in page[:-1]) == [*range(count)]
    assert {page[-1] for page in pages} == {count}
    assert max(map(len, pages)) <= min(9, min(map(len, pages)) + 1)


def test_a_long_choice_weighs_each_option_against_none_of_these_on_its_own_page(paged, base):
    plain, odds = rlcd.load(base(), precision="fp32"), {}
    for first in range(3):
        shares = ask(plain, [*NAMES[first::3], "none of these"])
        odds |= {name: np.log(shares[name] / shares["none of these"]) for name in NAMES[first::3]}
    shuffled = np.random.default_rng(0).permutation(NAMES).tolist()
    given = ask(paged, shuffled)
    assert list(given) == shuffled
    expected = softmax([odds[name] for name in shuffled])
    np.testing.assert_allclose(list(given.values()), expected, atol=1e-5)


def test_a_short_choice_and_a_long_score_stay_whole(paged, base):
    assert ask(paged, NAMES[:4]) == ask(rlcd.load(base(), precision="fp32"), NAMES[:4])
    assert len(paged.renderer.branches(rlcd.Score("How?", NAMES[:9]))) == 1


def test_every_page_counts_towards_the_limit_of_a_request(paged):
    with pytest.raises(rlcd.TooLongError, match="65,536"):
        ask(paged, map(str, range(255)), "Which? " * 250)
