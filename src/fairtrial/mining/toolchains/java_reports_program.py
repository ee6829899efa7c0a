"""Copies Maven's or Gradle's test reports to $FAIRTRIAL_RESULTS. Written by `fairtrial mine`.

Its argument is a wildcard pattern for the folders that hold them. It needs only the standard library.
"""

import os
import re
import sys
from fnmatch import fnmatchcase


def make_name_steady(name: bytes) -> bytes:
    """Return a test's name without its arguments, which may hold an address, a time or a temporary path."""
    name = re.sub(rb"^([^(\[{]+)[({][\w, .\[\]]*[)}](?=$|\[)", rb"\1", name)  # total(int, String)[2]
    name = re.sub(rb"(?s)^(\w*(?:\[\d+\])+) .*", rb"\1", name)  # [2] 5, apple
    name = re.sub(rb"(?s)^(\w+\[\d+): .*", rb"\1]", name)  # total[2: 5, apple]
    return re.sub(rb"(?<=[\w;])@[0-9a-f]{5,8}\b|(\$\d+)?/0x[0-9a-f]+", b"", name)


def copy_reports(pattern: str) -> None:
    """Copy each report in a folder that matches, with steady names and without the JVM's properties."""
    count = 0
    for folder, _, names in sorted(os.walk(".")):
        for name in sorted(names):
            path = f"{folder}/{name}"
            is_fixture = os.path.lexists(os.path.join(os.environ["FAIRTRIAL_TESTS"], path))
            if is_fixture or not (fnmatchcase(folder, pattern) and fnmatchcase(name, "TEST-*.xml")):
                continue
            # It is not parsed, because a test's output can leave it ill-formed, and the grader mends that.
            with open(path, "rb") as file:
                report = re.sub(rb"(?s)<properties>.*?</properties>", b"", file.read(), count=1)
            report = re.sub(rb'(?<=<testcase name=")[^"]*', lambda match: make_name_steady(match[0]), report)
            count += 1
            with open(os.path.join(os.environ["FAIRTRIAL_RESULTS"], f"{count}.xml"), "wb") as copy:
                copy.write(report)


if __name__ == "__main__":
    copy_reports(sys.argv[1])
