import pytest

from harness.storage.text import decode

ROWS = "a.jpg,dog,10,5,40,30\n" * 300
JAPANESE = ["猫", "ねこ", "ボルト", "ひび割れ", "歩行者"]
WESTERN = ["piéton", "maçã", "blåbær", "Fußgänger", "niño", "5 €"]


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
        ("âgé 猫", "utf-16-be", False),
        ("©®±÷§¶ é", "utf-8", False),  # which reads as Korean too
        ("# coding: latin1, âgé", "utf-8", False),
        *((f"{ROWS}b.jpg,{name},1,2,3,4\n{ROWS}", "cp932", True) for name in JAPANESE),
        *((f"{ROWS}b.jpg,{name},1,2,3,4\n{ROWS}", "cp1252", True) for name in WESTERN),
        *((f"dog\n{name}\n", "cp932", True) for name in JAPANESE),
        *((f"dog\n{name}\n", "cp1252", True) for name in WESTERN),
        (xml("GBK"), "gbk", False),  # whose bytes are valid UTF-8 too
        (xml("Shift_JIS"), "shift_jis", False),
        (xml("utf-16"), "utf-8", False),
        (xml("nonsense"), "utf-8", False),
    ],
    ids=lambda value: str(value).replace(ROWS, ""),
)
def test_text_comes_back_and_can_be_saved_as_it_was(text, saved_as, is_guessed):
    data = ("\ufeff" * saved_as.endswith("-be") + text).encode(saved_as)
    found = decode(data)
    assert (found.text, found.is_guessed) == (text, is_guessed)
    assert found.mark + found.text.encode(found.encoding) == data
