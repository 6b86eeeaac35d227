import pytest
from hypothesis import given
from hypothesis import strategies as st

import jbels
from jbels.bels import SoftVote
from jbels.core.parts import fields_by_path, parse, title, with_fields
from jbels.drift import PageHinkley, ResetOnDrift


@given(st.floats(allow_nan=False), st.integers(), st.text())
def test_a_configs_text_builds_it_again(number, count, text):
    config = ResetOnDrift(
        learner=jbels.BELS(max_pool=count, vote=SoftVote(temperature=number)),
        detector=PageHinkley(direction=text),
    )
    assert parse(str(config)) == config


def test_fields_of_parts_have_paths_and_whole_parts_go_in_first():
    values = {"learner.vote.temperature": 2.0, "learner.vote": "SoftVote", "learner": jbels.BELS()}
    config = with_fields(ResetOnDrift(), values)
    assert fields_by_path(config)["learner.vote.temperature"] == 2
    assert title(config) == "ResetOnDrift(learner=BELS(vote=SoftVote))"
    with pytest.raises(ValueError, match="a field of BELS must be one of"):
        with_fields(jbels.BELS(), {"vote.temperature": 2.0})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("soft", "there is no soft; there are .*SoftVote"),
        ("SoftVote(2)", "needs the name of its field"),
        ("SoftVote(heat=2)", "heat"),
        ("SoftVote(", "never closed"),
        ("SoftVote(temperature=print(1))", "there is no print"),
    ],
)
def test_bad_text_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        jbels.BELS(vote=text)
