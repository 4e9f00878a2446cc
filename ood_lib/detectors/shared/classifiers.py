"""What the detectors that train classifiers have in common."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from torch import nn

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.trained import HISTORY_COLUMNS, NetworkDetector
from ood_lib.models.inference import layers_and_logits
from ood_lib.models.networks import HEADS
from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.progress import say
from ood_lib.support.storage import Arrays
from ood_lib.training.fitness import checked_accuracy
from ood_lib.training.outside import Outside, load_outside
from ood_lib.training.task import Task


class ClassifierDetector(ClassifierMixin, NetworkDetector):
    """Fits one classifier, or takes a trained one, so that a subclass need only say how to score.

    In ``_score(inputs)``, ``self._logits(inputs)`` and ``self._features(inputs)`` are float64
    tensors, and ``self.last_layer()`` is the ``nn.Linear`` that turns features into logits.
    ``make_detector(name, trained=module)`` uses your own classifier as it is, as does ``epochs=0``.

    Parameters
    ----------
    checkpoint : path or dict, optional
        A file of weights for the classifier, which is then not trained. A dict holds the ``path``,
        and the ``mean`` and ``std`` that normalised the images in its training.
    head : {"linear", "mlp"}
        What is trained on a frozen backbone. It is linear by default, but has one hidden layer for
        ensembles and for detectors that train on more than the labelled images.

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> class ShortFeatures(ClassifierDetector):
    ...     def _score(self, inputs):
    ...         return -self._features(inputs).norm(dim=1)
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = ShortFeatures(epochs=20).fit(data.train_images, data.train_labels)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.7
    True
    >>> detector.features(data.test_images[:3]).shape, detector.last_layer().out_features
    ((3, 100), 5)
    """

    can_skip_training = True
    labels_only_train: ClassVar[bool] = False  # then none are needed where nothing is trained

    checkpoint: Outside | None = setting(None)
    head: str = setting("linear")

    def predict(self, images: Any) -> np.ndarray:
        """The most likely known class of each image.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N,)
            Your own labels.
        """
        return self.classes_[self.predict_proba(images).argmax(axis=1)]

    def predict_proba(self, images: Any) -> np.ndarray:
        """The members' mean softmax output.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N, classes)
            With the columns in the order of ``classes_``.
        """
        return self.member_probabilities(images).mean(axis=0)

    def member_probabilities(self, images: Any) -> np.ndarray:
        """Each member's softmax output.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (members, N, classes)
        """
        return self._probabilities(self._inputs(images))

    def features(self, images: Any) -> np.ndarray:
        """The classifier's features: by default, what the layer that makes its logits is given.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N, features)
        """
        return self._features(self._inputs(images)).numpy()

    def last_layer(self) -> nn.Linear:
        """A float64 copy, on the CPU, of the layer that turns the features into the logits."""
        return self._classifiers()[0].linear_head()

    def _classifiers(self) -> list[Any]:
        if not hasattr(self, "networks_"):
            self._fitted_format()  # raises
        if not self.networks_:
            raise InputError(f"{self.name} with this model trains no classifier. Use reto or msp.")
        return self.networks_

    def _logits(self, inputs: torch.Tensor) -> torch.Tensor:
        return layers_and_logits(self._classifiers()[0], inputs)[-1].double()

    def _probabilities(self, inputs: torch.Tensor) -> np.ndarray:
        outputs = [layers_and_logits(network, inputs)[-1] for network in self._classifiers()]
        return torch.stack(outputs).double().softmax(2).numpy()

    def _layers(self, inputs: torch.Tensor) -> list[np.ndarray]:
        """Each stage's output, averaged over the positions. Without a classifier, the inputs."""
        if not self.networks_:
            return [inputs.flatten(1).numpy()]
        self.networks_[0].check_features()
        *layers, _ = layers_and_logits(self.networks_[0], inputs)
        return [layer.numpy() for layer in layers]

    def _features(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._layers(inputs)[-1]).double()

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("head", self.head, HEADS)

    def _needs_labels(self) -> bool:
        return self.needs_labels and (self._trains() or not self.labels_only_train)

    def _trains(self) -> bool:
        return not self._is_trained()

    def _is_trained(self) -> bool:
        """Whether the user's classifier is taken as it is."""
        return self._model.is_trained or self.epochs == 0

    def _train_classifiers(self, *tasks: Task) -> None:
        task, is_labelled = tasks[0], bool(len(self.classes_))
        if not is_labelled:
            self.classes_ = np.unique(self._model.classes or [])
        self.networks_ = self._new_networks(tasks)
        self.history_ = pd.DataFrame(columns=HISTORY_COLUMNS, dtype=float)
        if not len(self.classes_):
            self.classes_ = np.arange(self._logits(self._sample).shape[1])
        if self.checkpoint is None and not self._is_trained():
            self._train(tasks, "classifier")
            return
        is_by_order = self.checkpoint and load_outside(self.networks_[0], self.checkpoint)
        labelled = task.inputs, task.targets.numpy() * is_labelled, self.classes_
        accuracy = checked_accuracy(self.networks_[0], self._model, *labelled)
        if accuracy is None:
            return
        say(f"The given classifier is right on {accuracy:.0%} of a sample of the known images.")
        if is_by_order and accuracy < 1.5 / len(self.classes_):
            raise InputError(
                "The checkpoint's tensors have other names than the model's, and matched by their "
                f"order they classify only {accuracy:.0%} of the known images correctly. Give mean "
                "and std if it needs them, or load it into your own module, and pass that."
            )

    def _fit_classifier(self, inputs: torch.Tensor, targets: np.ndarray) -> Task:
        task = self._labelled_task(inputs, targets, self.epochs, self.learning_rate)
        self._train_classifiers(task)
        return task

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)

    def _restore(self, state: Arrays) -> None:
        if self._model.backbone and "member0/stages.0.1.weight" in state:
            self.head = "mlp"  # format versions 1 and 2 have no other, and do not name it
        super()._restore(state)

    @classmethod
    def _settings_for_trained(cls, network: Any) -> dict[str, Any]:
        return {"model": network, "epochs": 0}


class FeatureDetector(ClassifierDetector):
    """Measures distances between a classifier's features, or a frozen backbone's.

    With ``model=None`` the inputs themselves are the features. Only a classifier is trained.
    """

    needs_model = False

    def _has_classifier(self) -> bool:
        return self._model.build is not None

    def _trains(self) -> bool:
        return self._has_classifier() and super()._trains()

    def _fit_encoder(self, inputs: torch.Tensor, targets: np.ndarray) -> None:
        self.networks_ = []
        if self._has_classifier():
            self._fit_classifier(inputs, targets)
