import pytest

from fairkernels.data import pools_arrays, pools_parquet
from fairkernels.density import sources


@pytest.fixture
def small_chunks(monkeypatch):
    """Pieces of 100 rows and chunks of a few dozen, so that small pools cross every boundary."""
    monkeypatch.setattr(sources, "CHUNK_BYTES", 900)
    for module in (pools_arrays, pools_parquet):
        monkeypatch.setattr(module, "MAX_CHUNK_ROWS", 100)
