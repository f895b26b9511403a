import pytest

from harness.storage.text import decode


def xml(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?><a>猫 </a>'


@pytest.mark.parametrize(
    ("text", "saved_as", "is_guessed"),
    [
        ("", "ascii", False),
        ("", "utf-8-sig", False),
        ("âgé 猫", "utf-8", False),
        ("âgé 猫", "utf-8-sig", False),
        ("âgé 猫", "utf-16", False),
        ("âgé 猫", "utf-32", False),
        ("chien âgé €", "cp1252", True),
        (xml("GBK"), "gbk", False),  # whose bytes are valid UTF-8 too
        (xml("Shift_JIS"), "shift_jis", False),
        (xml("utf-16"), "utf-8", False),
        (xml("nonsense"), "utf-8", False),
    ],
)
def test_text_comes_back_and_can_be_saved_as_it_was(text, saved_as, is_guessed):
    data = text.encode(saved_as)
    found = decode(data)
    assert (found.text, found.is_guessed) == (text, is_guessed)
    assert found.mark + found.text.encode(found.encoding) == data


def test_bytes_that_are_not_western_are_never_replaced():
    text = "dog\n自転車と歩行者\n"
    assert decode(text.encode("cp932")) == (text, "cp932", b"", True)
