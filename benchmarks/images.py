"""The CPU time of an ask with a 5 MB image, beside the vendors' SDKs."""

import os
import random
import struct
import tempfile
import time
from base64 import b64encode
from statistics import median

import typesafe_sdk

from dsh_judgment import image
from dsh_support.terminal import print_table

from .judgment import contenders, server
from .judgment.workloads import workload

ROUNDS = 31
SEED = 21
# No client decodes the pixels, so a PNG's header and noise will do.
HEADER = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", 1500, 1100)
PHOTO = HEADER + random.Random(SEED).randbytes(5_000_000) + b"IEND\xaeB`\x82"


def askers(url):
    """Each starts from the photo's bytes, as its users would."""
    load = workload("small", SEED)

    def ours(**options):
        ask, _ = contenders.ours(url, load.questions, False, **options)
        return lambda: ask([load.state(), image(PHOTO)])

    typesafe, _ = contenders.typesafe(url, load.questions, False)
    openai, _ = contenders.openai(url, load.questions, False, as_input=list)

    def ask_openai():
        data_url = "data:image/png;base64," + b64encode(PHOTO).decode()
        text = {"type": "input_text", "text": load.state()}
        return openai(
            [{"role": "user", "content": [text, {"type": "input_image", "image_url": data_url}]}]
        )

    return {
        "typesafe-sdk": lambda: typesafe([load.state(), typesafe_sdk.Image(PHOTO)]),
        "dsh": ours(),
        "dsh fast": ours(transport="fast"),
        "openai": ask_openai,
        "dsh openai": ours(preset="openai"),
    }


def main():
    with tempfile.TemporaryDirectory() as home, server.running(SEED) as url:
        os.environ["DSH_HOME"] = home
        asks = askers(f"{url}/small/0")
        spent = {name: [] for name in asks}
        for _ in range(ROUNDS):
            for name, ask in asks.items():
                started = time.process_time()
                ask()
                spent[name].append((time.process_time() - started) * 1000)
    print_table(["Client", "CPU, ms"], [[name, f"{median(ms):.1f}"] for name, ms in spent.items()])


if __name__ == "__main__":
    main()
