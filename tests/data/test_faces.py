import pytest
import torch

from fairkernels.data.face_annotations import read_fairface, read_ffhq_features
from fairkernels.data.faces import celeba_stream, fairface_stream, ffhq_features_stream
from fairkernels.data.image_files import ImageFiles
from tests.data.face_files import paint, write_celeba, write_fairface, write_ffhq


@pytest.mark.parametrize(
    ("write", "load", "sizes"),
    [
        (write_celeba, celeba_stream, [4] * 12),
        (write_fairface, fairface_stream, [4] * 21),
        (write_ffhq, ffhq_features_stream, [7, 7, 6, 6, 5, 5, 4, 4, 4, 3, 3, 2]),
    ],
)
def test_each_picture_meets_its_annotation(tmp_path, write, load, sizes):
    stream = load(write(tmp_path), size=8)
    assert [len(task) for task in stream] == sizes
    assert len({path for task in stream for path in task.inputs.paths}) == sum(sizes)
    for task in stream:
        pictures = task.load()
        assert pictures.shape == (len(task), 3, 8, 8) and pictures.dtype == torch.float32
        assert torch.equal(pictures[:, 0, 4, 4] > 0, task.labels == 1)
        assert torch.equal(pictures[:, 1, 4, 4] > 0, task.groups == 1)


def test_celeba_environments_follow_young_and_smiling(tmp_path):
    stream = celeba_stream(write_celeba(tmp_path), parts=1)
    kinds = {task.name: {(int(path.stem) - 1) % 4 for path in task.inputs.paths} for task in stream}
    assert kinds == {
        "young, smiling": {3},
        "young, not smiling": {1},
        "not young, smiling": {2},
        "not young, not smiling": {0},
    }


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: text.index(b"000040")], "announces 48 rows but holds 39"),
        (lambda text: text[:-20], "000048.jpg holds a value"),
        (lambda text: text.split(b"\n", 1)[1], "line 1"),
    ],
)
def test_a_damaged_celeba_file_is_named(tmp_path, damage, message):
    path = write_celeba(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        celeba_stream(path)


def test_fairface_ages_that_a_spreadsheet_turned_into_dates(tmp_path):
    clean = read_fairface(write_fairface(tmp_path))
    saved = write_fairface(
        tmp_path, ("03-Sep", "Oct-19", "9-Mar", "50-59", "60-69", "more than 70")
    )
    assert read_fairface(saved).equals(clean)
    with pytest.raises(ValueError, match=r"age must be one of.*'adult'"):
        read_fairface(write_fairface(tmp_path, ("adult",)))


def test_ffhq_says_what_it_left_out(tmp_path):
    stream = ffhq_features_stream(write_ffhq(tmp_path), parts=1)
    assert [task.name for task in stream] == ["happiness", "neutral", "surprise", "sadness"]
    assert "1 pictures with no annotated face and 4 with a rarer" in stream.notes[0]
    (tmp_path / "json" / "00007.json").write_text('[{"faceId"')
    with pytest.raises(ValueError, match=r"00007\.json is not"):
        ffhq_features_stream(tmp_path / "json")


def test_the_published_annotations(data_dir):
    fairface = read_fairface(data_dir / "formats" / "faces" / "fairface_label_train.head.csv")
    assert (len(fairface), fairface["older"].sum(), fairface["race"].nunique()) == (500, 60, 7)
    ffhq, faceless = read_ffhq_features(data_dir / "formats" / "faces" / "ffhq_json")
    assert (len(ffhq), faceless) == (22, 2)
    assert ffhq.iloc[0].tolist() == ["00000", "neutral", False, False]


def test_missing_broken_and_replaced_pictures(tmp_path):
    path = write_celeba(tmp_path)
    before = celeba_stream(path).fingerprint
    assert celeba_stream(path).fingerprint == before
    picture = tmp_path / "img_align_celeba" / "000007.jpg"
    paint(picture, 0, 0, size=(90, 90))
    assert celeba_stream(path).fingerprint != before
    picture.write_bytes(b"not a picture")
    with pytest.raises(ValueError, match=r"000007\.jpg is not a readable"):
        [task.load() for task in celeba_stream(path)]
    picture.unlink()
    with pytest.raises(FileNotFoundError, match=r"000007\.jpg"):
        celeba_stream(path)


def test_a_task_too_large_for_memory_is_refused(tmp_path):
    with pytest.raises(ValueError, match="smaller image size"):
        ImageFiles((tmp_path / "a.png",) * 1000, 1024)
