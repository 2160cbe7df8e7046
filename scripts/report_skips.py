"""Lists the tests that were skipped, by reason, from CTest's logs and pytest's JUnit files.

With CI=true it fails unless each lacked a GPU or the third-party originals.
"""

import os
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

EXCUSED = ("no GPU", "no originals")


def skips_in(log: Path) -> Iterator[tuple[str, str]]:
    """The name of each skipped test, and the reason."""
    if log.suffix != ".xml":
        yield from re.findall(r"^SKIP (\S+): (.*)$", log.read_text(errors="replace"), re.MULTILINE)
        return
    for case in ElementTree.parse(log).iter("testcase"):
        for skip in case.iter("skipped"):
            # A module that is skipped as a whole has its reason in the text alone.
            whole_module = re.search(r"Skipped: (.*)['\"]\)", skip.text or "")
            yield case.attrib["name"], whole_module[1] if whole_module else skip.attrib["message"]


def main() -> int:
    by_reason = defaultdict(list)
    for log in sys.argv[1:]:
        for name, reason in skips_in(Path(log)):
            by_reason[reason].append(name)
    for reason, names in sorted(by_reason.items()):
        print(f"Skipped {len(names)}: {reason}")
        print(textwrap.fill(" ".join(names), 100, initial_indent="    ", subsequent_indent="    "))
    unexcused = [reason for reason in by_reason if not reason.startswith(EXCUSED)]
    if unexcused and os.environ.get("CI") == "true":
        print("CI allows no skip for:", *unexcused, sep="\n    ")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
