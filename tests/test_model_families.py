"""Small models of timm, torchvision and transformers give us what they give their makers."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_iris, load_sample_image
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torchvision import models
from torchvision.ops import Permute
from torchvision.transforms import Normalize

from ood_lib import MSP, RETO, InputError, classifier, frozen, make_detector
from ood_lib.features import remote

CPU = torch.device("cpu")
IMAGES = load_sample_image("flower.jpg")[100:356, 300:364].reshape(4, 64, 64, 3)
PIXELS = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255
NORMALISE = Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])
VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]}
STAGES = {"hidden_sizes": [4, 8], "depths": [1, 1]}


def of_timm(name, **options):
    network = timm.create_model(name, num_classes=3, **options)
    return network, lambda x: network.forward_head(network.forward_features(x), pre_logits=True)


def before(network, head):
    """torchvision's own way to the features: the network without its head."""

    def features(images):
        layer = network.get_submodule(head)
        network.set_submodule(head, nn.Identity())
        outputs = network(images)
        network.set_submodule(head, layer)
        return outputs

    return network, features


def of_transformers(kind, head="classifier", **sizes):
    config = getattr(transformers, f"{kind}Config")(num_labels=3, **sizes)
    network, features = before(getattr(transformers, f"{kind}ForImageClassification")(config), head)
    return network, lambda images: features(images).logits


FAMILIES = {
    "timm resnet": lambda: of_timm("test_resnet"),
    "timm efficientnet": lambda: of_timm("test_efficientnet"),
    "timm convnext": lambda: of_timm("test_convnext"),
    "timm mobilenet": lambda: of_timm("mobilenetv3_small_050"),
    "timm dla, with a convolution as its head": lambda: of_timm("dla46x_c"),
    "timm vit": lambda: of_timm("test_vit", img_size=64),
    "timm swin": lambda: of_timm("swin_tiny_patch4_window7_224", img_size=64, **SWIN),
    "torchvision shufflenet": lambda: before(models.shufflenet_v2_x0_5(num_classes=3), "fc"),
    "torchvision densenet": lambda: before(
        models.DenseNet(4, (1, 1), 8, num_classes=3), "classifier"
    ),
    "torchvision vit": lambda: before(
        models.VisionTransformer(64, 16, 1, 2, 8, 8, num_classes=3), "heads"
    ),
    "torchvision swin": lambda: before(
        models.SwinTransformer([4, 4], **SWIN, window_size=[4, 4], num_classes=3), "head"
    ),
    "transformers resnet": lambda: of_transformers("ResNet", "classifier.1", **STAGES),
    "transformers convnext": lambda: of_transformers("ConvNext", num_stages=2, **STAGES),
    "transformers vit": lambda: of_transformers("ViT", image_size=64, **VIT),
    "transformers dinov2": lambda: of_transformers("Dinov2", image_size=64, **VIT),
    "transformers swin": lambda: of_transformers("Swin", image_size=64, window_size=4, **SWIN),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_features_and_logits_are_the_librarys_own(family):
    torch.manual_seed(0)
    network, features_of = FAMILIES[family]()
    with torch.no_grad():
        for weight in network.eval().parameters():  # some heads start at zero
            weight.add_(0.05 * torch.randn_like(weight))
        outputs, features = network(NORMALISE(PIXELS)), features_of(NORMALISE(PIXELS))
    logits = getattr(outputs, "logits", outputs)
    bare = classifier(network, mean=NORMALISE.mean, std=NORMALISE.std)
    for module in (bare, nn.Sequential(NORMALISE, network)):
        detector = make_detector("maxlogit", trained=module).fit(IMAGES)
        found = torch.tensor(detector.features(IMAGES))
        close = {"rtol": 1e-3, "atol": 1e-4 * float(features.abs().max())}
        np.testing.assert_allclose(found, features, **close)
        np.testing.assert_allclose(detector.last_layer()(found), logits, **close)
        np.testing.assert_allclose(-detector.ood_score(IMAGES), logits.amax(1), **close)


def test_a_layer_can_be_named_where_no_linear_one_makes_the_logits():
    network = models.squeezenet1_1(num_classes=3).eval()  # a ReLU follows its last convolution
    nn.init.normal_(network.classifier[1].weight)
    with pytest.raises(InputError, match="features="):
        make_detector("feature-knn", trained=network).fit(IMAGES)
    expected = network.features(PIXELS).mean((2, 3)).detach()
    detector = make_detector("msp", trained=classifier(network, features="features")).fit(IMAGES)
    np.testing.assert_allclose(detector.features(IMAGES), expected, atol=1e-5)
    found = frozen(network, 64, features="features").encode(IMAGES, CPU)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("size", [(64, 64), (16, 64)])
@pytest.mark.parametrize("width", [4, 7])  # the first makes a map of three equal sides
def test_the_features_axis_of_a_backbone_is_found(size, width):
    body, images = nn.Conv2d(3, width, 16, 16), IMAGES[:, : size[0]]
    expected = body(PIXELS[:, :, : size[0]]).mean((2, 3)).detach()
    for after in (
        nn.Identity(),
        Permute([0, 2, 3, 1]),
        nn.Flatten(2),
        nn.Sequential(nn.Flatten(2), Permute([0, 2, 1])),
    ):
        found = frozen(nn.Sequential(body, after), size).encode(images, CPU)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("EfficientNet", {"include_top": True, "size": {"height": 48, "width": 48}}),
        ("MobileViT", {"size": {"shortest_edge": 48}, "crop_size": {"height": 48, "width": 48}}),
        ("ViT", {"do_rescale": False, "size": {"height": 48, "width": 48}}),
        ("ViT", {"size": {"height": 384, "width": 384}}),
    ],
)
def test_a_pretrained_model_gets_the_pixels_of_its_processor(tmp_path, kind, settings):
    config = transformers.ViTConfig(image_size=48, id2label={0: "dog", 1: "cat"}, **VIT)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    processor.save_pretrained(tmp_path)
    backbone = frozen(tmp_path)
    images = np.stack([Image.fromarray(image).resize(backbone.shape) for image in IMAGES])
    expected = processor(list(images), return_tensors="pt")["pixel_values"]
    np.testing.assert_allclose(backbone._normalised(images, CPU), expected, rtol=1e-4, atol=1e-3)
    if backbone.size == 48:
        network = transformers.ViTForImageClassification.from_pretrained(tmp_path)
        detector = make_detector("msp", trained=network).fit(images, ["cat", "dog"] * 2)
        outputs = network(expected).logits.softmax(1).detach()
        np.testing.assert_allclose(detector.predict_proba(images), outputs.flip(1), atol=1e-4)


def test_a_worker_may_round_differently_but_not_compute_otherwise():
    backbone = frozen(nn.Conv2d(3, 4, 8, 8), 64).pinned(CPU)
    kind, signature = remote._kind_of(backbone, CPU), np.array(backbone.signature())
    found = remote._encode(backbone, (kind, list(signature * (1 + 1e-5))), IMAGES)
    np.testing.assert_array_equal(found, backbone.encode(IMAGES, CPU))
    with pytest.raises(InputError, match="other features on a worker"):
        remote._encode(backbone, (kind, list(signature * 1.1)), IMAGES)


def test_a_detector_that_names_classes_is_a_classifier_to_scikit_learn():
    assert cross_val_score(MSP(epochs=60), *load_iris(return_X_y=True), cv=3).min() > 0.8


def test_a_pipeline_transforms_the_batch_too(digits):
    known, new = (
        images.reshape(-1, 64) * 1.0 for images in (digits.train_images, digits.test_images)
    )
    scaler, labels = StandardScaler().fit(known), digits.train_labels
    by_hand = RETO(members=2, epochs=3).fit(scaler.transform(known), labels, scaler.transform(new))
    flat = make_pipeline(StandardScaler(), RETO(members=2, epochs=3))
    nested = Pipeline(
        [
            ("scale", StandardScaler()),
            ("inner", make_pipeline("passthrough", RETO(members=2, epochs=3))),
        ]
    )
    for pipeline, name in ((flat, "reto__unlabeled"), (nested, "inner__reto__unlabeled")):
        found = -pipeline.fit(known, labels, **{name: new}).score_samples(new)
        np.testing.assert_allclose(found, by_hand.ood_score(scaler.transform(new)))
