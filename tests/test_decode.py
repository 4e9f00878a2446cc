import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from ood_lib import InputError
from ood_lib.images.decode import open_picture
from ood_lib.images.files import UnreadableImageError
from ood_lib.images.folders import class_labels
from ood_lib.images.listing import list_files

PHOTO = Image.fromarray(load_sample_image("flower.jpg")).resize((90, 60))
GREY = PHOTO.convert("L")


def gap(path, expected):
    return np.abs(
        np.asarray(open_picture(path), float) - np.asarray(expected.convert("RGB"))
    ).mean()


@pytest.mark.parametrize(
    ("name", "image", "options", "expected", "tolerance"),
    [
        ("a.PNG", PHOTO, {}, PHOTO, 0),
        ("a.bmp", PHOTO, {}, PHOTO, 0),
        ("a.tiff", PHOTO, {"compression": "tiff_lzw"}, PHOTO, 0),
        ("a.webp", PHOTO, {"lossless": True}, PHOTO, 0),
        ("a.JPG", PHOTO, {"quality": 98, "subsampling": 0, "progressive": True}, PHOTO, 2),
        ("wrong-suffix.jpg", PHOTO, {"format": "PNG"}, PHOTO, 0),
        ("no-suffix", PHOTO, {"format": "PNG"}, PHOTO, 0),
        ("cmyk.jpg", PHOTO.convert("CMYK"), {"quality": 98}, PHOTO, 2),
        ("cmyk.tiff", PHOTO.convert("CMYK"), {}, PHOTO, 0),
        ("palette.png", PHOTO.quantize(), {}, PHOTO, 4),
        ("alpha.png", PHOTO.convert("RGBA"), {}, PHOTO, 0),
        ("grey.png", GREY, {}, GREY, 0),
        ("grey-alpha.png", GREY.convert("LA"), {}, GREY, 0),
        ("16.png", np.asarray(GREY, np.uint16) * 257, {}, GREY, 0),
        ("16.tiff", np.asarray(GREY, np.uint16) * 257, {}, GREY, 0),
        ("32.tiff", np.asarray(GREY, np.int32) * 257, {}, GREY, 0),
        ("float.tiff", np.asarray(GREY, np.float32) / 255, {}, GREY, 0),
    ],
)
def test_every_way_of_saving_gives_the_same_picture(
    tmp_path, save_image, name, image, options, expected, tolerance
):
    assert gap(save_image(image, tmp_path / name, **options), expected) <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_rotation_is_undone(tmp_path, save_image, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    on_its_side = PHOTO.transpose(Image.Transpose.ROTATE_90)
    assert gap(save_image(on_its_side, tmp_path / f"a.{suffix}", exif=exif), PHOTO) < 8


@pytest.mark.parametrize("palette", [False, True])
def test_transparent_pixels_are_white(tmp_path, save_image, palette):
    image = Image.new("RGBA", (4, 4), (200, 0, 0, 0))
    path = save_image(image.quantize() if palette else image, tmp_path / "a.png")
    assert gap(path, Image.new("RGB", (4, 4), "white")) == 0


def test_a_large_jpeg_is_never_decoded_whole(tmp_path, save_image):
    path = save_image(PHOTO.resize((3200, 2400)), tmp_path / "large.jpg")
    assert open_picture(path, 100).size == (400, 300)


def encoded(kind):
    content = io.BytesIO()
    PHOTO.save(content, kind)
    return content.getvalue()


def png_claiming(side):
    header = b"IHDR" + struct.pack(">II", side, side) + encoded("PNG")[24:29]
    return (
        encoded("PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded("PNG")[33:]
    )


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"plain text", "not an image"),
        *((encoded(kind)[:-400], "truncated") for kind in ("JPEG", "PNG", "BMP", "WEBP", "TIFF")),
        (png_claiming(10_001), "100,000,000 pixels"),
        (png_claiming(60_000), "100,000,000 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_gives_its_reason(tmp_path, content, reason):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=reason):
        open_picture(tmp_path / "file")


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    with pytest.raises(UnreadableImageError, match="not a regular file"):
        open_picture(tmp_path / "pipe.png")


def test_listing_follows_links_and_drops_clutter(tmp_path):
    root = tmp_path / "root"
    clutter = [".DS_Store", "a/._x.png", "a/Thumbs.db", "a/.ipynb_checkpoints/x.png", "__MACOSX/x"]
    for name in ["a/x.png", "a/deep/猫 1.png", ".dotted.png", "../elsewhere/y.png", *clutter]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "a/loop").symlink_to(root)
    (root / "broken.png").symlink_to("nowhere")
    expected = [".dotted.png", "a/deep/猫 1.png", "a/x.png", "broken.png", "linked/y.png"]
    assert list_files(root).names == expected


def test_a_missing_or_empty_folder(tmp_path):
    with pytest.raises(InputError, match="no folder"):
        list_files(tmp_path / "gone")
    with pytest.raises(InputError, match="holds no files"):
        list_files(tmp_path)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["cat/1", "cat/2024/2", "dog/3"], ["cat", "cat", "dog"]),
        (["export/cat/1", "export/dog/2"], ["cat", "dog"]),
        (["cat/1", "cat/2"], ["cat", "cat"]),
        (["cat/1", "cat/more/2"], ["cat", "cat"]),
        (["1", "2"], ["", ""]),
        (["1", "cat/2", "dog/3"], ["", "cat", "dog"]),
        (["cafe\u0301/1", "caf\xe9/2", "tea/3"], ["caf\xe9", "caf\xe9", "tea"]),
    ],
)
def test_class_labels(names, labels):
    assert class_labels(names) == labels
