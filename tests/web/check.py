#!/usr/bin/env python3
"""Checks in headless Chromium that the example page learns, and leaves screenshot.png beside it.

usage: check.py FOLDER
"""

import gzip
import re
import subprocess
import sys
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=str(folder)))
    Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as profile:
        command = [
            *("chromium", "--headless", "--no-sandbox", f"--user-data-dir={profile}", "--no-proxy-server"),
            *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
            *(
                "--virtual-time-budget=60000",
                "--window-size=960,720",
                f"--screenshot={folder}/screenshot.png",
            ),
            *("--dump-dom", f"http://127.0.0.1:{server.server_port}/"),
        ]
        page = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    status = re.findall(r'role="status">(.*?)<', page)[0]
    print(status)
    finished = re.fullmatch(r"Step 1000 of 1000: loss ([\d.]+), 256 of 256 points right", status)
    if finished is None or float(finished[1]) > 0.01:
        sys.exit("The page has not learnt the spirals.")
    module = (folder / "engine.wasm").read_bytes()
    print(
        f"engine.wasm has {len(module) / 1e6:.1f} MB, and {len(gzip.compress(module)) / 1e6:.1f} MB with gzip"
    )


if __name__ == "__main__":
    main()
