import pytest

from gpuvet.model.durations import seconds

DAY = 86400


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "0": 0,
        "90": 90,
        "90s": 90,
        "10ms": 0.01,
        "1e-05": 0.00001,
        ".5h": 1800,
        " 1H 30 m ": 5400,
        "1h30m5s": 5405,
        "1d": DAY,
    }.items(),
)
def test_a_duration_is_read_as_typed(text, expected):
    assert seconds(text, DAY) == expected


@pytest.mark.parametrize(
    "text", ["", "soon", "-1", "1h30", "1 30s", "1.2.3", ".", "nan", "1e999", "٣s", "9" * 400]
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="is not a duration such as 90s"):
        seconds(text, DAY)


@pytest.mark.parametrize(("longest", "named"), {30 * DAY: "30d", 7200: "2h", 90: "90s"}.items())
def test_the_limit_is_named(longest, named):
    assert seconds(named, longest) == longest
    with pytest.raises(ValueError, match=f"at most {named}$"):
        seconds(f"{named}1s", longest)
