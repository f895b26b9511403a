"""Building XML, in which a user's text stays text."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

XML_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>\n'


def add_children(parent: Element, /, **children: Any) -> None:
    """Adds an element for each keyword. A dict becomes its children, and a list repeats it."""
    for tag, values in children.items():
        for value in values if isinstance(values, list) else [values]:
            child = SubElement(parent, tag)
            if isinstance(value, dict):
                add_children(child, **value)
            else:
                child.text = str(value)


def add_element(parent: Element, tag: str, /, **attributes: Any) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def xml_text(element: Element) -> str:
    indent(element)
    return tostring(element, encoding="unicode") + "\n"
