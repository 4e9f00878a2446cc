"""RETO with a user's score, stopping rule and validation images."""

import numpy as np
import pytest

from ood_lib import RETO, CalibratedDetector, InputError, calibrate, load
from ood_lib.study.measuring import fit_on
from ood_lib.support.storage import read_bundle, write_bundle
from ood_lib.training import loop

SHORT = {"members": 2, "epochs": 8, "learning_rate": 0.01, "recipe": {"schedule": "cosine"}}


def spread(outputs):
    return outputs.var(axis=0).sum(axis=1)


def test_another_score_trains_nothing_and_can_be_saved(digits, monkeypatch, tmp_path):
    outputs = fit_on(RETO(**SHORT), digits).member_probabilities(digits.test_images)
    monkeypatch.setattr(loop, "_train_epoch", lambda *_: pytest.fail("it trains"))
    reto = fit_on(RETO(statistic=spread, **SHORT), digits)
    np.testing.assert_allclose(reto.ood_score(digits.test_images), spread(outputs))

    reto.save(file := tmp_path / "reto")
    np.testing.assert_allclose(
        load(file, statistic=spread).ood_score(digits.test_images), spread(outputs)
    )
    with pytest.raises(InputError, match="statistic is test_reto_parts:spread"):
        load(file)
    with pytest.raises(InputError, match="other scores"):
        load(file, statistic=lambda outputs: outputs.std(axis=0).sum(axis=1))
    calibrate(reto, 255 - digits.train_images[:50]).save(file)
    found = CalibratedDetector.load(file, statistic=spread).score(digits.test_images[:9])
    np.testing.assert_allclose(found.scores, spread(outputs)[:9], atol=1e-5)
    entropy = reto.set_params(statistic="entropy").ood_score(digits.test_images)
    np.testing.assert_allclose(entropy, -(outputs.mean(0) * np.log(outputs.mean(0))).sum(1))


def test_a_saved_file_cannot_name_code_to_run(digits, tmp_path):
    fit_on(RETO(**SHORT), digits).save(file := tmp_path / "reto")
    header, arrays = read_bundle(file, "detector", 4)

    def loaded(**settings):
        changed = header | {"settings": header["settings"] | settings}
        write_bundle(file, "detector", 4, changed, arrays)
        return load(file)

    with pytest.raises(InputError, match="never runs"):
        loaded(statistic="builtins:len")
    with pytest.raises(InputError, match="Unknown stop_on"):
        fit_on(loaded(stop_on="builtins:len"), digits)


def test_a_stopping_function_keeps_the_epoch_that_it_names(digits, tmp_path):
    written_out = RETO(stop_on=lambda history: history["validation_loss"].idxmin(), **SHORT)
    mine, ours = fit_on(written_out, digits), fit_on(RETO(**SHORT), digits)
    np.testing.assert_allclose(*(each.ood_score(digits.test_images) for each in (mine, ours)))
    assert mine.history_.equals(ours.history_)

    third = fit_on(RETO(stop_on=lambda _: 3, track=True, **SHORT), digits)
    third.save(tmp_path / "reto")
    outputs = load(tmp_path / "reto").member_probabilities(digits.test_images)
    np.testing.assert_allclose(outputs, third.trajectory_[2], atol=1e-6)
    for wrong in (0, 9, None, [1, 2]):
        with pytest.raises(InputError, match="from 1 to 8"):
            fit_on(RETO(stop_on=lambda _, epoch=wrong: epoch, **SHORT), digits)


def test_members_stop_on_ones_own_validation_images(digits):
    images, labels = digits.train_images, np.array(list("edcba"))[digits.train_labels]
    reto = RETO(validation=(images[:70], labels[:70]), **SHORT)
    reto.fit(images[70:], labels[70:], unlabeled=digits.test_images)
    predicted = reto.classes_[reto.member_probabilities(images[:70]).argmax(axis=2)]
    kept = reto.history_.query("chosen")["validation_accuracy"]
    np.testing.assert_allclose((predicted == labels[:70]).mean(axis=1), kept)
    with pytest.raises(InputError, match="which no training image has"):
        reto.set_params(validation=(images[:2], ["a", "z"])).fit(images, labels, images)
