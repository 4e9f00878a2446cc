"""What people type and save: from bytes to text, and from text to values."""

from __future__ import annotations

import json
import re
from typing import Any

import chardet
import yaml

from ood_lib.support.errors import InputError

# What each kind of file is saved in. The fewer there are, the surer the guess on a short text.
OF_PARAMS = ("cp1252", "utf-8", "utf-8-sig", "utf-16")
OF_LISTS = (*OF_PARAMS, "cp1251", "cp932", "gb18030")
OF_ZIP_NAMES = ("cp850", "utf-8", "cp866", "cp932", "gb18030")


def decoded(content: bytes, encodings: tuple[str, ...]) -> str:
    # Each word beyond ASCII once: by its paths and repeats, a Japanese list passes for Western.
    words = b" ".join(dict.fromkeys(re.findall(rb"[A-z]{0,20}[\x80-\xff][@-\xff]*", content)))
    found = chardet.detect(words, include_encodings=encodings, no_match_encoding=encodings[0])
    return content.decode(found["encoding"] or encodings[0], "replace")


class _Loader(yaml.CSafeLoader):
    """Refuses a repeated name. A date stays text, as under papermill, and 1e-3 is a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.YAMLError(f"it sets {repeated[0]} more than once. Keep one line.")
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_WITH_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _WITH_EXPONENT, None)


def load_yaml(text: str) -> Any:
    """As plain JSON values, which are all that a notebook can be given."""
    try:
        return json.loads(json.dumps(yaml.load(text, _Loader)))
    except (TypeError, ValueError) as error:
        raise yaml.YAMLError(f"a notebook cannot take one of its values ({error}).") from error


def parse_value(text: Any) -> Any:
    """A typed value, read as in a params file. A mapping needs its braces.

    What is no text stays as it is, and so does text that spells nothing else.
    """
    if not isinstance(text, str):
        return text
    try:
        value = None if text == "None" else load_yaml(text)
    except yaml.YAMLError:
        return text
    if isinstance(value, dict) and text.lstrip().startswith("{") and (":" in text or not value):
        if any(":" in key and item is None for key, item in value.items()):
            raise InputError(f"{text} needs a space after each colon, as in {{name: 1}}.")
        return value
    return value if value is None or isinstance(value, int | float | list) else text
