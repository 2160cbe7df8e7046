#!python
"""The `kiln` command of a manylinux wheel, whose program lies beside the libraries that it links.

auditwheel writes such a script too, but that finds the program only in the default site-packages.
"""

import importlib.util
import os
import signal
import sys

package = importlib.util.find_spec("kiln")
if package is None or package.origin is None:
    sys.exit("kiln: the Python package is not installed")
folder = os.path.join(os.path.dirname(os.path.dirname(package.origin)), "kiln_tensor.scripts")
program = os.path.join(folder, "kiln")
for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(ignored_by_python, signal.SIG_DFL)
# Without /proc, the loader has no other way to expand $ORIGIN.
os.execve(program, [program, *sys.argv[1:]], {**os.environ, "LD_ORIGIN_PATH": folder})
