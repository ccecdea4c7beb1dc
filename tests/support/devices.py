"""Parameters for tests on torch devices. `make gpu` imports this with only torch and pytest."""

import pytest
import torch

CUDA_MARKS = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available to torch"),
]
CUDA_DEVICES = [pytest.param("cuda", marks=CUDA_MARKS)]
ALL_DEVICES = ["cpu", *CUDA_DEVICES]
