import pytest
import torch


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    """The learner has no code of its own for each instruction set, so one CPU run is enough."""
    return torch.device(request.param)
