import pytest

from harness.inference.class_names import as_lines, names_by_line


@pytest.mark.parametrize(
    "text",
    [
        "cat\n???\nred fox\n",
        "???\r\ncat\r\n???\r\nred fox\r\n\r\n",
        "__background__\ncat \n\nred fox",
        "0  cat\n2  red fox\n",
        "1: cat\n3: red fox\n",
    ],
)
def test_each_kind_of_list_gives_the_label_maps_ids(text):
    assert names_by_line(text) == {1: "cat", 3: "red fox"}


def test_a_list_keeps_each_class_on_its_own_line():
    names = {2: "two\nlines", 3: "0 km"}
    assert as_lines(names, 3, background=True).splitlines()[:2] == ["???", "???"]
    read = names_by_line(as_lines(names, 3), is_packed=True)
    assert (list(read), read[3]) == ([2, 3], "0 km")
    assert as_lines({}, 2) == "class 1\nclass 2\n"
