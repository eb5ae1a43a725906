import gzip

import pytest
import torch

from fairkernels.data.rotated_mnist import read_idx, rotated_colored_mnist_stream

TWO_BY_THREE = bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 255])


def test_idx_files_plain_packed_and_cut_short(tmp_path):
    for name, content in (("a", TWO_BY_THREE), ("a.gz", gzip.compress(TWO_BY_THREE))):
        (tmp_path / name).write_bytes(content)
        assert read_idx(tmp_path / name).tolist() == [[1, 2, 3], [4, 5, 255]]
        (tmp_path / name).write_bytes(content[:-2])
        with pytest.raises(ValueError, match=r"announces|whole gzip"):
            read_idx(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="t10k-images"):
        rotated_colored_mnist_stream(tmp_path)


def test_twelve_tasks_with_the_papers_correlations(data_dir):
    stream = rotated_colored_mnist_stream(data_dir / "mnist", size=14)
    assert (len(stream), sum(map(len, stream))) == (12, 10_000)
    assert stream.tasks[0].inputs.shape[1:] == (3, 14, 14)
    assert sum(int(task.labels.sum()) for task in stream) == 4861  # the test set's digits 5 to 9
    for position, task in enumerate(stream):
        agreement = (task.labels == task.groups).float().mean()
        assert agreement == pytest.approx(0.9 - 0.1 * (position // 3), abs=0.05)
        assert torch.equal(task.load().sum((2, 3)).argmax(1), task.groups)
