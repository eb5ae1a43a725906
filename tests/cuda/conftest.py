import os

import torch

# With no GPU these run in a child process, on the host twins: see test_on_host.py.
collect_ignore = (
    [] if torch.cuda.is_available() or "FAIRKERNELS_TWIN" in os.environ else ["kernels"]
)
