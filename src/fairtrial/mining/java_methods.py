"""Finds the methods in a test class in Java, Kotlin or Groovy, to tell which of them a commit rewrote."""

import re

JVM_ENDINGS = (".java", ".kt", ".groovy")
# Each is one token, so that a brace inside a string or a comment is not counted.
_TOKEN = re.compile(
    r'""".*?"""|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'|`[^`\n]*`|//[^\n]*|/\*.*?\*/|\w+|\S', re.DOTALL
)
_METHOD_KEYWORDS = ("void", "fun", "def")


def read_methods(text: str) -> dict[str, str]:
    """Return the code of each method that could be a test, with its annotations and without comments or layout."""
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith(("//", "/*"))]
    methods: dict[str, str] = {}
    start, name, parentheses, braces = 0, "", 0, 0
    for index, token in enumerate(tokens):
        parentheses += (token == "(") - (token == ")")
        if parentheses:  # an annotation's arguments may hold braces
            continue
        if name:
            braces += (token == "{") - (token == "}")
            if token in ("}", ";") and not braces:
                # Overloads, and methods of one name in nested classes, count as one.
                methods[name] = methods.get(name, "") + " ".join(tokens[start : index + 1])
                start, name = index + 1, ""
        elif token in _METHOD_KEYWORDS and tokens[index + 2 : index + 3] == ["("]:
            name = tokens[index + 1].strip("`\"'")
        elif token in ("{", "}", ";"):
            start = index + 1
    return methods
