"""Stream Loads through curl."""

import json
import subprocess
from contextlib import ExitStack

from benchmark.engines.staffa import Staffa
from load_bench.files import TextFile
from local_cluster import expect


def stream_load(staffa: Staffa, file: TextFile, copies: int = 1) -> None:
    """Into the suite's first table. Several copies go as one chunked body."""
    url = f"{staffa.client.url}/api/{staffa.suite.name}/{staffa.suite.tables[0].name}/_stream_load"
    command = ["curl", "--disable", "--silent", "--show-error", "--noproxy", "*", "--user", "root:", url]
    for header in file.format.stream_load_headers:
        command += ["--header", header]
    with ExitStack() as resources:
        source, pipe = str(file.path), None
        if copies > 1:
            cat = resources.enter_context(subprocess.Popen(["cat", *[source] * copies], stdout=subprocess.PIPE))
            source, pipe = "-", cat.stdout
        done = subprocess.run([*command, "--upload-file", source], stdin=pipe, capture_output=True, text=True)
    staffa.nodes[0].expect_alive()
    is_loaded = done.returncode == 0 and json.loads(done.stdout).get("Status") == "Success"
    expect(is_loaded, f"the load of {file.path.name} failed: {done.stdout}{done.stderr}")
