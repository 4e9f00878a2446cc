import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images

from ood_lib import MSP, RETO, InputError, Mahalanobis, detect
from ood_lib.features.backbones import Backbone
from ood_lib.features.extraction import extract_features
from ood_lib.features.finding import frozen

CPU, PIXELS = torch.device("cpu"), frozen("pixels")


def crops(photo, count, seed):
    corners = np.random.default_rng(seed).integers([100, 200], [180, 280], (count, 2))
    image = load_sample_images().images[photo]
    return [image[top : top + 200, left : left + 200] for top, left in corners]


def test_features_are_cached_by_content_not_by_name(
    tmp_path, digits, save_image, empty_cache, monkeypatch
):
    path = save_image(digits.train_images[0], tmp_path / "a.png")
    first = extract_features([path], PIXELS, CPU).vectors
    monkeypatch.setattr(Backbone, "encode", lambda *_: 1 / 0)
    path = path.rename(tmp_path / "b.png")
    np.testing.assert_array_equal(extract_features([path], PIXELS, CPU).vectors, first)
    save_image(digits.train_images[1], path)
    with pytest.raises(ZeroDivisionError):
        extract_features([path], PIXELS, CPU)


@pytest.mark.parametrize("damage", ["the header", "a vector"])
def test_a_damaged_cache_is_rebuilt(digits, empty_cache, damage):
    cache = empty_cache()
    first = extract_features(digits.train_images[:3], PIXELS, CPU).vectors
    (file,) = cache.glob("features/*")
    part = b"SQLite format" if damage == "the header" else first[0].tobytes()
    file.write_bytes(file.read_bytes().replace(part, bytes(len(part))))
    with pytest.warns(UserWarning, match="damaged"):
        again = extract_features(digits.train_images[:3], PIXELS, CPU).vectors
    np.testing.assert_array_equal(again, first)


@pytest.mark.parametrize("name", ["dinov2-small@100", "dinov2-small@", "resnet18@99968"])
def test_a_wrong_input_size(name):
    with pytest.raises(InputError, match="multiple of"):
        frozen(name)


@pytest.mark.parametrize("model", ["dinov2-small@112", "resnet18@128"])
def test_pretrained_backbones_tell_a_flower_from_a_temple(model):
    temples, batch = crops(0, 40, seed=0), crops(0, 4, seed=1) + crops(1, 4, seed=1)
    try:
        result = detect(temples, batch, model=model)
    except InputError as error:
        if "pretrained weights" not in str(error):
            raise
        pytest.skip(str(error))
    assert result.scores[4:].min() > result.scores[:4].max()
    backbone = frozen(model)
    blank = np.zeros((2, backbone.size, backbone.size, 3), np.uint8)
    assert backbone.encode(blank, CPU).flags.owndata  # and not a view of every token

    train, labels = np.stack(temples[:10] + crops(1, 10, seed=2)), ["temple"] * 10 + ["flower"] * 10
    for detector in (RETO(model, epochs=20), MSP(model, epochs=20)):
        detector.fit(train, labels, unlabeled=batch[3:5])
        assert detector.predict(batch).tolist() == ["temple"] * 4 + ["flower"] * 4
    noise = np.random.default_rng(0).integers(0, 256, (1, 50, 50, 3), np.uint8)
    mahalanobis = Mahalanobis(model).fit(train, labels)
    assert mahalanobis.ood_score(noise)[0] > mahalanobis.ood_score(batch).max()
