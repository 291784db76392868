from typing import Literal

import pytest
from pydantic import PositiveInt

from werm.data.simulation.bias import apply_power_law_bias
from werm.errors import WermError
from werm.utils.config import bind_target, validate_value


def test_target_name_of_an_earlier_release_is_resolved():
    node = {"name": "custom", "_target_": "werm.data.bias.power_law", "gamma": 1}
    bound = bind_target("bias", node)
    assert bound.func is apply_power_law_bias
    assert repr(bound.keywords) == "{'gamma': 1.0}"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "size is 0: input should be greater than 0, or input should be 'auto'"),
        (True, "size is True: input should be a number"),
    ],
)
def test_invalid_value_error_names_the_key_and_every_alternative(value, message):
    with pytest.raises(WermError, match=message):
        validate_value("size", value, PositiveInt | Literal["auto"])
