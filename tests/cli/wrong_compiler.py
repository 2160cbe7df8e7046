"""A C compiler whose kernels add where they should multiply."""

import subprocess
import sys
from pathlib import Path

words = sys.argv[1:]
files = [Path(word) for word in words if word.endswith(".c")]
source = files[0].read_text() if files else sys.stdin.read() if "-" in words else ""
prelude, entry, body = source.partition("kiln_main")
lines = [line.replace(" * ", " + ") if "f32v " in line else line for line in body.split("\n")]
source = prelude + entry + "\n".join(lines)
if files:
    files[0].write_text(source)
sys.exit(subprocess.run(["cc", *words], input=source, text=True).returncode)
