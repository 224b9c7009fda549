import runpy
from pathlib import Path

import pytest

ENVIRONMENT = runpy.run_path(str(Path(__file__).parents[1] / "mk" / "environment.py"))

ARC = ("0000:03:00.0", "0x8086", "0x030000")
INTEGRATED = ("0000:00:02.0", "0x8086", "0x030000")
GEFORCE = ("0000:01:00.0", "0x10de", "0x030200")
ETHERNET = ("0000:05:00.0", "0x8086", "0x020000")


@pytest.mark.parametrize(
    ("devices", "has_driver", "wants_xpu"),
    [
        ([ARC], False, True),
        ([ARC, GEFORCE], True, True),
        ([INTEGRATED], True, True),
        ([INTEGRATED], False, False),
        ([INTEGRATED, GEFORCE], True, False),
        ([ETHERNET], True, False),
    ],
)
def test_torch_suits_the_machine(tmp_path, devices, has_driver, wants_xpu):
    for slot, vendor, kind in devices:
        (tmp_path / slot).mkdir()
        (tmp_path / slot / "vendor").write_text(vendor + "\n")
        (tmp_path / slot / "class").write_text(kind + "\n")
    assert ENVIRONMENT["torch_arguments"](tmp_path, has_driver)[-1].endswith("/xpu") == wants_xpu
