import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from ood_lib import RETO, load_setting, metrics, widgets
from ood_lib.detectors.reto import disagreement
from ood_lib.models.paper_networks import ResidualBlock
from ood_lib.study.kept import kept_benchmark
from ood_lib.study.measuring import fit_on, part_of
from ood_lib.study.members import TRACKED_IMAGES, KeptMembers, headline_members
from ood_lib.support.errors import InputError

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
TRAINING = {"model": "mlp", "epochs": 6}


def script(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCHMARKS)
        return runpy.run_path(str(BENCHMARKS / f"{name}.py"))


@pytest.fixture(scope="module")
def setting():
    return load_setting("digits:5-9", "digits:0-4")  # the classes are not their positions


@pytest.fixture(scope="module")
def files(setting, tmp_path_factory):
    folder, train = tmp_path_factory.mktemp("members"), script("headline")["train"]
    for member in range(5):
        train(member, setting, folder / f"{member}.safetensors", **TRAINING)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def whole(setting):
    return fit_on(RETO(members=5, track=True, **TRAINING), setting)


def test_members_that_train_alone_are_those_of_one_reto(files, whole, setting):
    members, backwards = KeptMembers(files), setting.test_images[::-1]
    assert members.artificial_labels_.tolist() == whole.artificial_labels_.tolist()
    assert members.ood_score(backwards) == pytest.approx(whole.ood_score(backwards), abs=1e-3)


def test_a_smaller_ensemble_is_the_mean_over_all_subsets(files, whole, setting):
    outputs = whole.member_probabilities(setting.test_images)
    pairs = [metrics.auroc(setting.is_ood, disagreement(two)) for two in combinations(outputs, 2)]
    rows = pd.DataFrame(script("headline")["rows_of"](files)).set_index("members")
    found = rows.loc[2, ["auroc", "lowest_auroc", "highest_auroc"]].tolist()
    assert found == pytest.approx([np.mean(pairs), min(pairs), max(pairs)], abs=1e-3)
    assert rows.index.tolist() == [2, 3, 4, 5]


def test_the_curves_are_those_of_the_training(files, whole, setting):
    curves, is_ood = KeptMembers(files).curves(), setting.is_ood
    assert curves["chosen"].tolist() == whole.history_["chosen"].tolist()
    tracked, is_ood = whole.trajectory_[:, :, :TRACKED_IMAGES], is_ood[:TRACKED_IMAGES]
    took_label = whole.classes_[tracked.argmax(axis=3)] == whole.artificial_labels_[:, None]
    shares = curves.pivot(index="epoch", columns="member")
    assert shares["test_ood"].to_numpy() == pytest.approx(took_label[..., is_ood].mean(axis=2))
    assert shares["test_id"].to_numpy() == pytest.approx(took_label[..., ~is_ood].mean(axis=2))
    expected = metrics.auroc(is_ood, disagreement(tracked[-1]))
    assert curves["auroc"].iloc[-1] == pytest.approx(expected, abs=0.005)


def test_the_inspector_shows_kept_members_like_live_ones(files, whole, setting):
    kept, live = (widgets.image_inspector(each, setting) for each in (KeptMembers(files), whole))
    assert "The members predict" in kept.caption.value
    assert kept.outputs() == pytest.approx(live.outputs(), abs=1e-3)


def test_other_images_and_other_batches_are_refused(files, setting, tmp_path):
    with pytest.raises(InputError, match="kept only for their batch"):
        KeptMembers(files).ood_score(setting.train_images[:2])
    other = tmp_path / "other.safetensors"
    script("headline")["train"](1, part_of(setting, np.arange(50)), other, **TRAINING)
    with pytest.raises(InputError, match="different batches"):
        KeptMembers([files[0], other])


def test_the_headline_table_comes_from_the_kept_members():
    expected = headline_members().by_size()["auroc"].tolist()
    assert kept_benchmark("headline")["auroc"].tolist() == pytest.approx(expected, abs=1e-5)


def test_a_padding_shortcut_is_hes_option_a():
    shortcut = nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32)).eval()
    script("trained_resnet20")["make_it_pad"](shortcut)
    maps = torch.rand(2, 16, 8, 8)
    padded = nn.functional.pad(maps[..., ::2, ::2], (0, 0, 0, 0, 8, 8))
    assert torch.allclose(shortcut(maps), padded)


def test_a_padding_shortcut_stays_one_in_training():
    converter, block = script("trained_resnet20"), ResidualBlock(16, 32).eval()
    maps = 3 * torch.rand(64, 16, 8, 8)
    converter["make_it_pad"](block.shortcut)
    converter["keep_padding_in_training"](block, maps)
    padded = nn.functional.pad(maps[..., ::2, ::2], (0, 0, 0, 0, 8, 8))
    assert torch.allclose(block.shortcut(maps), padded, atol=1e-5)
    assert torch.allclose(block.shortcut.train()(maps), padded, atol=0.01)
