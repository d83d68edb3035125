"""sentence-transformers, in an environment of its own. `benchmarks.fitted` starts it.

Each line of input is a JSON list of texts, and is answered with the CPU seconds to encode them.
"""

import json
import sys
import time

import torch
from sentence_transformers import SentenceTransformer

torch.set_num_threads(1)  # more threads only spend more CPU time
encoder = SentenceTransformer(sys.argv[1], device="cpu")
for line in sys.stdin:
    texts = json.loads(line)
    start = time.process_time()
    encoder.encode(texts)
    print(time.process_time() - start, flush=True)
