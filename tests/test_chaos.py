"""The check that `make chaos` ends with."""

import pytest

from tests.chaos import check
from tests.support.load import FLOWS


def test_the_check_sees_each_kind_of_damage_in_the_ledger(site):
    site.write("flows.py", FLOWS)
    site.serve()
    site.apply()
    site.worker("shop")
    run = site.client.trigger("flow", input={"n": 1}, wait=60)
    assert check(site, [run.id]) == 0
    ledger = site.folder / "ledger"
    lines = ledger.read_text("utf-8").splitlines(keepends=True)
    for damaged, complaint in [
        ([*lines, lines[0]], "ran twice"),
        ([*lines, '["1", "first", 1, 1]\n'], "two runs"),
        ([*lines, f'["{run.id}", "first", 2, 1]\n'], "unknown attempt"),
        (lines[::-1], "ran before"),
    ]:
        ledger.write_text("".join(damaged), "utf-8")
        with pytest.raises(AssertionError, match=complaint):
            check(site, [run.id])
