"""The interface of every detector."""

from __future__ import annotations

import inspect
import re
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import Field, dataclass, field
from functools import partial
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
import torch

from ood_lib.data.photos import photo_crops
from ood_lib.detectors.shared import saving
from ood_lib.detectors.shared.geometry import swamping_features
from ood_lib.detectors.shared.inputs import InputFormat, read_training
from ood_lib.detectors.shared.pipelines import as_in_pipeline
from ood_lib.features.backbones import Backbone
from ood_lib.images.arrays import as_labels, encode_labels
from ood_lib.support.errors import InputError, check_seed
from ood_lib.support.plugins import is_ours
from ood_lib.support.storage import PathLike, check_replaceable, read_bundle, write_bundle

DEFAULT_OUTLIERS = 2000


def setting(
    default: Any, check: Callable[..., None] | None = None, *, kw_only: bool = True, **options: Any
) -> Any:
    """A detector's argument, which ``fit`` checks. A default of None may stay None.

    A class that declares one gets its constructor written, as a dataclass does.
    """
    metadata = {"check": check and partial(check, **options)}
    return field(default=default, kw_only=kw_only, metadata=metadata)


@dataclass_transform(eq_default=False)
class Detector(saving.Learner, ABC):
    """Images go in, and each gets a score: higher means more likely out of distribution.

    A subclass writes ``_fit`` and ``_score``. They get checked float32 tensors on the CPU, as
    (N, channels, height, width), or as (N, features) where ``model`` is a frozen backbone. The
    constructor's arguments and the attributes whose names do not start with ``_`` are saved.

    These may be arrays, tensors, numbers, text and containers of them; for other things, write
    ``_state`` and ``_restore``. The class sets ``needs_labels``, ``needs_batch`` and
    ``needs_outliers`` where it differs from the defaults.

    Parameters
    ----------
    model : str, optional
        A frozen backbone, whose features take the images' place.
    seed : int, default 0
        For whatever the detector draws.
    device : str, optional
        "cpu", "cuda" or "mps". By default, the best one present.

    Examples
    --------
    >>> class FarFromMean(Detector):
    ...     needs_labels = False
    ...     def _fit(self, inputs, targets, batch):
    ...         self.mean_ = inputs.mean(0)
    ...     def _score(self, inputs):
    ...         return (inputs - self.mean_).flatten(1).norm(dim=1)
    >>> FarFromMean().fit(np.array([[0.0, 0], [2, 2]])).ood_score(np.array([[4.0, 5]])).tolist()
    [5.0]
    """

    needs_labels: ClassVar[bool] = True
    needs_batch: ClassVar[bool] = False
    needs_outliers: ClassVar[bool] = False  # then ``_fit`` gets them in the batch's place
    is_oracle: ClassVar[bool] = False  # its outliers are of the very kind that it is tested on

    outliers: Any = None
    seed: int = 0

    def __init__(self, model: Any = None, *, seed: int = 0, device: str | None = None) -> None:
        self.model = model
        self.seed = seed
        self.device = device

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        parent = next(base for base in cls.__bases__ if issubclass(base, Detector))
        if is_ours(cls) and cls.__doc__ and parent is not Detector:
            cls.__doc__ = _with_inherited_parameters(cls.__doc__, parent.__doc__ or "")
        if any(isinstance(v, Field) and "check" in v.metadata for v in vars(cls).values()):
            dataclass(eq=False, repr=False)(cls)

    def fit(self, images: Any, labels: Any = None, unlabeled: Any = None) -> Self:
        """Learn from labelled images and, where the method uses one, an unlabelled batch.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Known images, or feature vectors. See docs/images.md for the forms.
        labels : array, optional
            Each image's class, as numbers or text. Some detectors need none.
        unlabeled : as ``images``, optional
            The new images, for a detector that trains on them. The others ignore it.

        Returns
        -------
        self
        """
        if hasattr(self, "format_"):  # a failed fit must not leave half of an old one
            del self.format_
        self._check_settings()
        device = self._device()
        array, labels, input_format = read_training(images, labels, self._backbone())
        if self._model.normalises and not input_format.is_pixels and len(input_format.shape) > 1:
            raise InputError(
                f"The images are normalised already, and {self._model} would normalise them again. "
                "Give pixels, in 0-1 or 0-255."
            )
        self.classes_, targets = np.array([]), np.zeros(len(array), np.int64)
        if self._needs_labels():
            self.classes_, targets = encode_labels(as_labels(labels, len(array)))
        elif labels is not None:
            self.classes_, targets = np.unique(as_labels(labels, len(array)), return_inverse=True)
        if unlabeled is not None:
            unlabeled = input_format.check(
                as_in_pipeline(self, unlabeled, "unlabeled"), "unlabeled"
            )
        elif self.needs_batch:
            raise InputError(
                f"{self.name} trains on the new images too. Call "
                "fit(images, labels, unlabeled=batch)."
            )
        outliers = self._checked_outliers(input_format) if self.needs_outliers else None
        inputs = input_format.convert(array, "images", device)
        batch = inputs[:0]
        if self.needs_batch:
            batch = input_format.convert(unlabeled, "unlabeled", device)
        elif self.needs_outliers:
            batch = input_format.convert(outliers, "outliers", device)
        self.input_shape_ = tuple(inputs.shape[1:])
        if inputs.ndim == 2 and self._minds_units():
            self._warn_of_units(inputs)
        self._seen, self._sample = (
            np.union1d(_checksums(inputs), _checksums(batch)),
            inputs[:4].clone(),
        )
        self._read_own_images(input_format)
        self._fit(inputs, targets, batch)
        self.format_ = input_format
        return self

    def ood_score(self, images: Any) -> np.ndarray:
        """Score images, whether or not they were in the batch.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N,)
            Higher means more likely OOD.
        """
        inputs = self._inputs(images)
        found = self._score(inputs)
        scores = found.numpy(force=True) if isinstance(found, torch.Tensor) else np.asarray(found)
        if scores.shape != (len(inputs),):
            raise InputError(
                f"{self.name} gave scores of shape {scores.shape} for {len(inputs)} images. Its "
                "_score must return one number for each."
            )
        if len(rows := np.flatnonzero(np.isnan(scores))):
            raise InputError(
                f"{self.name} gave NaN for {len(rows)} image(s), first at index {rows[0]}, whose "
                f"largest value is {float(inputs[rows[0]].abs().max()):.3g}. If that overflows the "
                "model, scale it down; otherwise check the model's weights."
            )
        return scores

    def score_samples(self, images: Any) -> np.ndarray:
        """Minus ``ood_score``: in scikit-learn, lower means more abnormal.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N,)
        """
        return -self.ood_score(images).astype(np.float64)

    def save(self, path: PathLike) -> None:
        """Write one file, which holds arrays and JSON and no code.

        Parameters
        ----------
        path : path
            The file, which is replaced if it exists.
        """
        check_replaceable(path)
        write_bundle(path, "detector", saving.FORMAT_VERSION, *saving.to_bundle(self))

    @classmethod
    def load(
        cls, path: PathLike, model: Any = None, device: str | None = None, *, statistic: Any = None
    ) -> Self:
        """Read a saved detector. Nothing that the file names is imported or run.

        Parameters
        ----------
        path : path
            What ``save`` wrote. If its class is your own, import that first.
        model : nn.Module or str, optional
            If the detector was made with your own module, one of the same architecture.
        device : str, optional
            Where to score. By default, the best device present.
        statistic : function, optional
            If it is a RETO with a score of your own, that function.

        Returns
        -------
        Detector
            Fitted, and of the class that was saved.

        Examples
        --------
        >>> import tempfile
        >>> from ood_lib import KNN, load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     KNN(k=1).fit(np.eye(3)).save(f"{folder}/knn.safetensors")
        ...     load(f"{folder}/knn.safetensors")
        KNN(k=1)
        """
        header, state = read_bundle(path, "detector", saving.FORMAT_VERSION)
        if not issubclass(saving.saved_class(header, cls), cls):
            raise InputError(f"{path} holds a {header['detector']} detector. Use ood_lib.load.")
        return saving.from_bundle(header, state, model, device, statistic, cls)

    @abstractmethod
    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        """``targets`` count the classes from 0. ``batch`` is empty unless ``needs_batch``."""

    @abstractmethod
    def _score(self, inputs: torch.Tensor) -> np.ndarray | torch.Tensor:
        """One number for each input."""

    def _read_own_images(self, input_format: InputFormat) -> None:
        """For a detector that has further images among its settings."""

    def _backbone(self) -> Backbone | None:
        return self._model.backbone and self._model.backbone.pinned(self._device())

    def _has_seen(self, images: Any) -> np.ndarray:
        """Which of them were among the images that it was fitted on."""
        return np.isin(_checksums(self._inputs(images)), getattr(self, "_seen", []))

    def _needs_labels(self) -> bool:
        return self.needs_labels

    def _minds_units(self) -> bool:
        """A backbone's features are not the user's to change, and their module may scale them."""
        return self._model.backbone is None and self._model.module is None

    def _warn_of_units(self, vectors: torch.Tensor) -> None:
        if len(large := swamping_features(vectors[:: len(vectors) // 2048 + 1].numpy())):
            warnings.warn(
                f"{len(large)} of the {vectors.shape[1]} features, such as column {large[0]}, vary "
                f"far more than all the others together, so {self.name} will see little else. If "
                "their units differ, scale them alike, as scikit-learn's StandardScaler does.",
                stacklevel=3,
            )

    def _check_settings(self) -> None:
        check_seed(self.seed)
        self._device()
        self._resolve_model()  # anew, as a folder's files may have changed
        for name, declared in getattr(self, "__dataclass_fields__", {}).items():
            check = declared.metadata.get("check")
            if check and (getattr(self, name) is not None or declared.default is not None):
                check(name, getattr(self, name))

    def _checked_outliers(self, input_format: InputFormat) -> np.ndarray:
        if self.outliers is not None:
            return input_format.check(as_in_pipeline(self, self.outliers), "outliers")
        shape = input_format.shape
        takes_photos = len(shape) == 3 and shape[2] in (1, 3) and input_format.is_pixels
        if self.is_oracle or not takes_photos:
            kind = "of the kind to be found" if self.is_oracle else "prepared like the images"
            raise InputError(f"{self.name} needs known outliers, {kind}. Pass outliers=.")
        return photo_crops(DEFAULT_OUTLIERS, (shape[0], shape[1], shape[2]), self.seed)

    def _inputs(self, images: Any) -> torch.Tensor:
        return self._fitted_format().convert(images, "images", self._device())


def _checksums(inputs: torch.Tensor) -> np.ndarray:
    rows = inputs.movedim(1, -1).numpy()  # images lie with their channels last
    return np.array([zlib.crc32(np.ascontiguousarray(row).data) for row in rows], np.uint32)


def _with_inherited_parameters(own: str, parent: str) -> str:
    """So that ``help`` shows every argument. Both docstrings are in NumPy's style."""
    lists = re.findall(r"Parameters\n-+\n(.*?)(?:\n\n|$)", inspect.cleandoc(parent), re.DOTALL)
    description, title, examples = inspect.cleandoc(own).partition("\n\nExamples\n")
    inherited = "\n".join(["Other Parameters", "-" * 16, *lists])
    return f"{description}\n\n{inherited}{title}{examples}"
