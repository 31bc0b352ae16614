import enum
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.dag_dsl import DefinitionError, values
from headrace.dag_dsl.values import decode, encode_input, encode_result, result_text


def short(value):
    return ascii(value)[:20]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, ""),
        ("", ""),
        ("null", "null"),
        ("123", "123"),
        (123, "123"),
        (False, "false"),
        (1.0, "1.0"),
        (-0.0, "-0.0"),
        ('"\\\n\0', '"\\\n\0'),
        ({"键": [1, None, "\0"]}, '{"键":[1,null,"\\u0000"]}'),
        (2**64 + 1, "18446744073709551617"),
        ([-(10**900)], f"[-1{'0' * 900}]"),
    ],
    ids=short,
)
def test_a_result_keeps_its_text_and_its_json_type(value, text):
    encoded = encode_result(value)
    assert result_text(encoded) == text
    assert repr(decode(encoded)) == repr(value)
    assert "\0" not in encoded


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(st.characters(exclude_categories=["Cs"]), max_size=8),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["", "a", "键"]), inner),
        max_leaves=8,
    )
)
def test_any_json_value_comes_back_unchanged(value):
    assert repr(decode(encode_result(value))) == repr(value)
    assert repr(decode(encode_input({"k": value}))) == repr({"k": value})


def test_tuples_and_enums_become_their_json_values():
    number, word = enum.IntEnum("Number", "ONE"), enum.StrEnum("Word", "HI")
    results = [(1, 2), number.ONE, word.HI]
    assert [encode_result(result) for result in results] == ["[1,2]", "1", '"hi"']


@pytest.mark.parametrize(
    ("fits", "over"),
    [
        ("x" * 1000, "x" * 1001),
        ("中" * 333 + "x", "中" * 333 + "xx"),
        ("😀" * 250, "😀" * 250 + "x"),
        ('"\0' * 500, '"\0' * 500 + "x"),
        (["中" * 332], ["中" * 332 + "x"]),
        (10**999, 10**1000),
    ],
    ids=short,
)
def test_a_result_holds_exactly_1000_bytes_of_utf8(fits, over):
    assert len(result_text(encode_result(fits)).encode()) == 1000
    assert decode(encode_result(fits)) == fits
    with pytest.raises(DefinitionError, match="is 1001 bytes; the limit is 1000 bytes"):
        encode_result(over)


def cyclic():
    loop = []
    loop += [loop, loop]
    return loop


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (float("nan"), "finite numbers"),
        ({"a": [float("inf")]}, "finite numbers"),
        ({1: "a"}, "the key 1 would turn into a string"),
        ({1}, "set"),
        (b"x", "bytes"),
        (date(2020, 1, 1), "date"),
        (cyclic(), "nested more than 100"),
        ("\ud800", "lone surrogate"),
        ({"\udc80": 1}, "lone surrogate"),
    ],
    ids=short,
)
def test_a_value_that_json_would_change_is_refused(value, problem):
    with pytest.raises(DefinitionError, match=problem):
        encode_result(value)
    with pytest.raises(DefinitionError, match=problem):
        encode_input({"k": value})


def test_an_integer_too_long_for_python_to_print_is_refused():
    with pytest.raises(DefinitionError, match="The result"):
        encode_result(10**5000)


def test_input_is_an_object_of_bounded_size():
    room = values.MAX_INPUT_BYTES - len('{"k":""}')
    assert len(encode_input({"k": "x" * room})) == values.MAX_INPUT_BYTES
    with pytest.raises(DefinitionError, match="262,145 bytes; the limit is 262,144"):
        encode_input({"k": "x" * (room - 1) + "é"})
    with pytest.raises(DefinitionError, match="must be a JSON object"):
        encode_input("{}")


@pytest.mark.parametrize("name", ["订单 汇总", "a/b", "<b>&", "🙂", "名" * 256], ids=short)
def test_names_may_be_in_any_script(name):
    assert values.check_name("job", name) == name


@pytest.mark.parametrize(
    "name", ["", ".", "..", " a", "a\u3000", "a\nb", "a\0", "\ud800", "x" * 257, 1], ids=short
)
def test_a_name_that_could_not_be_stored_or_typed_is_refused(name):
    with pytest.raises(DefinitionError, match="The job name"):
        values.check_name("job", name)


def test_durations_are_seconds_or_timedeltas():
    assert values.to_seconds("t", timedelta(minutes=1.5)) == values.to_seconds("t", 90) == 90
    assert values.to_seconds("t", 0, zero=True) == 0
    assert values.to_seconds("t", -1, signed=True) == -1


@pytest.mark.parametrize(
    "duration", [0, -1, True, "5s", None, float("nan"), float("inf"), 10**400], ids=short
)
def test_a_bad_duration_is_refused(duration):
    with pytest.raises(DefinitionError, match="timeout must be"):
        values.to_seconds("timeout", duration)


def test_diagnostic_text_is_made_storable_and_keeps_both_ends():
    assert values.printable("中\0\ud800", 10) == "中\\x00\\ud800"
    assert values.printable("ab" + "x" * 100 + "yz", 4) == "ab [100 characters cut] yz"
