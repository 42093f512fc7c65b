"""Ordinary work for Python, under a fast timer."""

import glob
import os
import signal
import subprocess

signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
print(sum(os.path.exists("/etc/passwd") and os.access("/etc/passwd", os.R_OK) for _ in range(20000)))
print({len(glob.glob("/etc/*")) for _ in range(200)})
print(subprocess.run(["echo", "child"], capture_output=True, check=True).stdout, os.system("exit 2"))
signal.setitimer(signal.ITIMER_REAL, 0)
