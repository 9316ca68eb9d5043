import pathlib

import pytest

from tf_agents_lite import UsageError
from tf_agents_lite.sweeps import grid


def test_grid_is_independent_of_flag_order():
    axes = ["discount=0.9,0.99", "agent=sac, td3"]
    assert grid.parse_grid(axes, 1) == grid.parse_grid(axes[::-1], 1)
    assert [grid.format_directory_name(point) for point in grid.parse_grid(axes, 1)] == [
        f"agent={agent},discount={discount}" for agent in ("sac", "td3") for discount in (0.9, 0.99)
    ]
    assert [grid.format_directory_name(point) for point in grid.parse_grid([], 1)] == ["default"]


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("hidden_sizes=[64,64],[256]", ["[64,64]", "[256]"]),
        ("hidden_sizes=[[64,64], [256]]", ["[64,64]", "[256]"]),
        ("hidden_sizes=[64,64]", ["[64,64]"]),
        ("hidden_sizes=[]", ["[]"]),
        ("config.learning-rate=[1e-3,3e-4]", ["1e-3", "3e-4"]),
    ],
)
def test_brackets_group_list_values(axis, values):
    assert [value for point in grid.parse_grid([axis], 1) for value in point.values()] == values


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["discount"], "NAME=VALUE"),
        (["../up=1"], "NAME=VALUE"),
        (["env=a\nb"], "NAME=VALUE"),
        (["discount="], "empty or duplicate"),
        (["agent=sac,SAC"], "empty or duplicate"),
        (["hidden_sizes=[64,64"], "brackets"),
        (["hidden_sizes=]64["], "brackets"),
        (["seed=1,2"], "--seeds"),
        (["discount=1", "discount=0"], "twice"),
        ([f"name_{index}=1,2,3,4,5,6,7,8,9,10" for index in range(30)], "at most 1,000"),
    ],
)
def test_invalid_grid_is_rejected(axes, message):
    with pytest.raises(UsageError, match=message):
        grid.parse_grid(axes, 2)


def test_directory_name_is_one_short_unique_component():
    values = ["../../up", "..-..-up", "/root", "a b", "a:b", "a\\b", "é", "x" * 300, "x" * 301]
    names = [grid.format_directory_name({"env": value}) for value in values]
    assert len(set(names)) == len(values)
    assert all(pathlib.PureWindowsPath(name).parts == (name,) and len(name) < 200 for name in names)


def test_parse_seeds():
    assert grid.parse_seeds("3, 0") == grid.parse_seeds("[3,0]") == [3, 0]
    for text in "", "1,1", "-1", "0.5", "one", "1e30", "nan":
        with pytest.raises(UsageError, match="--seeds"):
            grid.parse_seeds(text)
