import io
import os
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from ood_lib import InputError
from ood_lib.images import decode, tiff
from ood_lib.images.decode import open_picture, read_values
from ood_lib.images.files import UnreadableImageError
from ood_lib.images.folders import class_labels, list_files
from ood_lib.images.reading import read_table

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


def read(source):
    """The pictures, each by the scale of its set."""
    return np.array([open_picture(picture) for picture in read_table(source, "train").pictures])


RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, axis=2).repeat(8, 0).repeat(8, 1)
COLOURS = np.dstack([RAMP[..., 0], RAMP[::-1, :, 0], RAMP[..., 0].T])
WIDE = RAMP[..., 0].astype(np.int64)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.uint16(WIDE * 4), {}, RAMP),
        (np.uint16(WIDE * 16), {"byteorder": ">"}, RAMP),
        (np.uint16(WIDE * 3 + 29_000), {}, RAMP),
        (np.uint16(65535 - WIDE * 257), {"photometric": "miniswhite"}, RAMP),
        (np.uint8(255 - WIDE), {"photometric": "miniswhite"}, RAMP),
        (np.int8(WIDE - 128), {}, RAMP),
        (np.int16(WIDE * 10 - 1024), {"compression": "lzw"}, RAMP),
        (np.int32(WIDE * 2**23), {}, RAMP),
        (np.uint32(WIDE * 0x01010101), {"bigtiff": True}, RAMP),
        (WIDE * 1e-9, {}, RAMP),
        (np.float32(COLOURS / 255), {"photometric": "rgb"}, COLOURS),
        (np.uint16(COLOURS) * 16, {"photometric": "rgb", "tile": (16, 16)}, COLOURS),
        (np.float16(COLOURS).transpose(2, 0, 1), {"photometric": "rgb"}, COLOURS),
        (COLOURS, {"photometric": "minisblack", "planarconfig": "contig"}, COLOURS),
    ],
)
def test_tiff_of_every_type(tmp_path, values, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), [expected])


def test_twelve_bits_in_a_colour_png(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.uint16(COLOURS) * 16))
    np.testing.assert_array_equal(read(tmp_path), [COLOURS])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_no_band_of_a_tiff_is_dropped_in_silence(tmp_path, dtype):
    bands = np.zeros((8, 8, 5), dtype)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="contig")
    with pytest.raises(UnreadableImageError, match="5 channels"):
        open_picture(tmp_path / "a.tif")


def test_each_page_is_an_image_and_a_thumbnail_is_none(tmp_path):
    with tifffile.TiffWriter(tmp_path / "stack.tif") as file:
        file.write(RAMP)
        file.write(RAMP[::4, ::4], subfiletype=1)
        file.write(COLOURS)
    stack = read_table(tmp_path, "train")
    assert stack.names == ["stack.tif#1", "stack.tif#3"]
    assert ["several pages" in caution for caution in stack.warnings] == [True]
    np.testing.assert_array_equal(read(tmp_path), [RAMP, COLOURS])
    np.testing.assert_array_equal(read([stack.address(1)]), [COLOURS])


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_told_of(tmp_path, save_image, suffix):
    save_image(PHOTO, tmp_path / f"a.{suffix}", save_all=True, append_images=[PHOTO.rotate(9)])
    assert "more frames than are read" in read_table(tmp_path, "train").warnings[-1]


@pytest.mark.parametrize("byteorder", "<>")
def test_every_plane_behind_one_page_of_imagej_is_read(tmp_path, byteorder):
    planes = np.random.default_rng(0).integers(60_000, size=(4, 3, 9, 7), dtype=np.uint16)
    options = {"imagej": True, "truncate": True, "metadata": {"axes": "ZCYX"}}
    tifffile.imwrite(tmp_path / "a.tif", planes, byteorder=byteorder, **options)
    values = [read_values(each) for each in read_table(tmp_path, "train").pictures]
    np.testing.assert_array_equal(values, planes.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("options", [{}, {"imagej": True, "truncate": True}])
def test_a_stack_whose_pages_cannot_be_found_is_told_of(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.uint8([WIDE] * 5), **options)
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:40_000])
    assert "more frames than are read" in read_table(tmp_path, "train").warnings[-1]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["png", "tiff", "16-bit tiff"])
def test_every_orientation_as_in_pillow(tmp_path, save_image, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    expected = ImageOps.exif_transpose(Image.open(save_image(GREY, tmp_path / "a.png", exif=exif)))
    image = np.asarray(GREY, np.uint16) * 257 if "16" in kind else GREY
    assert gap(save_image(image, tmp_path / f"b.{kind.split()[-1]}", exif=exif), expected) == 0


@pytest.mark.parametrize("orientation", [(3, b"\6\0\0\0"), (1, b"\6\0\0\0"), (2, b"6\0\0\0")])
def test_exif_with_mistyped_fields(tmp_path, save_image, orientation):
    fields = [(0x0112, *orientation), (0x011A, 2, b"7\0\0\0"), (0x0131, 3, b"\1\0\0\0")]
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(fields))
    for tag, kind, value in fields:
        exif += struct.pack("<HHI4s", tag, kind, 2 if kind == 2 else 1, value)
    on_its_side = PHOTO.transpose(Image.Transpose.ROTATE_90)
    assert gap(save_image(on_its_side, tmp_path / "a.jpg", exif=exif + bytes(4)), PHOTO) < 8


def write_dicom(path, values, shade="MONOCHROME2", preamble=True, **tags):
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(values, shade, 12 if values.itemsize == 2 else 8)
    scan.update(tags)
    if not preamble:
        del scan.file_meta
    scan.save_as(path, enforce_file_format=preamble, implicit_vr=not preamble)
    return path


INVERSE = {"PresentationLUTShape": "INVERSE"}
HOUNSFIELD = {"RescaleSlope": 2, "RescaleIntercept": -1000}
WINDOW = {"WindowCenter": [40, 0], "WindowWidth": [401, 9]}
WINDOWED = np.clip((WIDE * 8 - 1000 - 39.5) / 400 + 0.5, 0, 1)[..., None] * 255


@pytest.mark.parametrize(
    ("values", "tags", "expected"),
    [
        (np.uint16(WIDE * 16), {}, RAMP),
        (np.uint16(WIDE * 16), {"preamble": False}, RAMP),
        (np.uint16(4095 - WIDE * 16), {"shade": "MONOCHROME1"}, RAMP),
        (np.uint16(4095 - WIDE * 16), INVERSE, RAMP),
        (np.uint16(4095 - WIDE * 16), INVERSE | {"shade": "MONOCHROME1"}, RAMP),
        (np.int16(WIDE * 4 - 100), HOUNSFIELD, RAMP),
        (np.uint16(WIDE * 4), HOUNSFIELD | WINDOW, WINDOWED),
        (np.uint16(WIDE * 4), HOUNSFIELD | WINDOW | {"shade": "MONOCHROME1"}, 255 - WINDOWED),
        (COLOURS, {"shade": "RGB"}, COLOURS),
        (np.uint16([WIDE, WIDE.T]) * 16, {}, [RAMP, RAMP.swapaxes(0, 1)]),
    ],
)
def test_dicom_as_a_viewer_shows_it(tmp_path, values, tags, expected):
    pictures = read(write_dicom(tmp_path / "IM0001", values, **tags))
    assert np.abs(pictures - np.asarray(expected, float)).max() <= 0.51


def test_heic_is_upright(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    on_its_side = pillow_heif.from_pillow(PHOTO.transpose(Image.Transpose.ROTATE_90))
    on_its_side.save(tmp_path / "a.heic", quality=95, exif=exif.tobytes())
    assert gap(tmp_path / "a.heic", PHOTO) < 8


@pytest.mark.parametrize(
    ("content", "module", "reason"),
    [
        (b"\0\0\0\x18ftypheic" + bytes(40), "pillow_heif", r"HEIC.*pip install.*\[heic\]"),
        (bytes(128) + b"DICM", "pydicom", r"DICOM.*pip install.*\[dicom\]"),
    ],
    ids=["heic", "dicom"],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, content, module, reason):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        read(tmp_path)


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
    assert list(list_files(root)[0]) == expected


def test_folders_that_link_to_each_other_are_visited_once(tmp_path):
    for name in "abcdefghij":
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.png").touch()
        for other in "abcdefghij":
            (tmp_path / name / other).symlink_to(tmp_path / other)
    assert list(list_files(tmp_path)[0]) == [f"{name}/x.png" for name in "abcdefghij"]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("train/cat train/dog val/cat val/fox", "cat dog"),
        ("set/Training/cat set/Training/dog set/Testing/fox", "cat dog"),
        ("seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat", "cat dog"),
        ("cat/train cat/test dog/train dog/test", "cat dog"),
        ("train/good test/good test/crack ground_truth/crack", "good"),
        ("nut/train/good nut/test/bent tile/train/good tile/test/crack", "nut tile"),
        ("train/cat train/dog test/cat a b c d e", "cat dog"),
        ("bus car train", "bus car train"),
        ("bullet_train test_tube", "bullet_train test_tube"),
    ],
)
def test_split_folders_are_not_classes(tmp_path, save_image, folders, classes):
    for turn, folder in enumerate(folders.split()):
        save_image(GREY.rotate(9 * turn), tmp_path / folder / "a.png")
    known = read_table(tmp_path, "train")
    assert known.labels.tolist() == classes.split()
    assert ("splits" in "".join(known.warnings)) == (folders != classes)
    assert len(read_table(tmp_path, "new", known=known).names) == len(folders.split())


def test_a_missing_or_empty_folder(tmp_path):
    with pytest.raises(InputError, match="no folder"):
        read_table(tmp_path / "gone", "train")
    with pytest.raises(InputError, match="holds no files"):
        read_table(tmp_path, "train")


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
    assert class_labels([name.split("/")[:-1] for name in names]) == labels


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_dicom_lookup_table_keeps_the_grey_levels(tmp_path, bits):
    table = pytest.importorskip("pydicom").Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, bits])
    table.add_new("LUTData", "OW", np.linspace(0, 2**bits - 1, 4096).astype("<u2").tobytes())
    pictures = read(write_dicom(tmp_path / "a", np.uint16(WIDE * 16), VOILUTSequence=[table]))
    assert np.abs(pictures - RAMP.astype(float)).max() <= 1


def scanners_file(name):
    return Path(pytest.importorskip("pydicom").__file__).parent / "data/test_files" / f"{name}.dcm"


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        *(
            (f"MR_small_{form}", "MR_small")
            for form in (
                "jpeg_ls_lossless",
                "jp2klossless",
                "RLE",
                "bigendian",
                "implicit",
                "padded",
            )
        ),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle"),
        ("rtdose_rle", "rtdose"),
    ],
)
def test_the_files_that_pydicom_ships_in_every_compression(name, twin):
    found = read(scanners_file(name))
    np.testing.assert_array_equal(found, read(scanners_file(twin)))
    assert len(np.unique(found)) > 3


def test_dicom_padding_sets_no_range(tmp_path):
    values = np.int16(WIDE * 4 + 100)
    values[:8, :4] = -2000
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.dcmread(write_dicom(tmp_path / "a", values))
    scan.add_new("PixelPaddingValue", "SS", -2000)
    scan.save_as(tmp_path / "a")
    np.testing.assert_array_equal(read(tmp_path), [RAMP])


def test_differing_dicom_windows_are_told_of(tmp_path):
    first, second = (
        write_dicom(tmp_path / str(width), np.uint16(WIDE), WindowCenter=99, WindowWidth=width)
        for width in (200, 400)
    )
    known = read_table([first, first], "train")
    assert known.warnings == read_table(first, "new", known=known).warnings == []
    for table in (read_table(tmp_path, "train"), read_table(second, "new", known=known)):
        assert "different windows" in table.warnings[0]


def test_a_tiny_dicom_file_that_claims_two_billion_frames(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", np.uint8(WIDE[:2, :2]), NumberOfFrames=2 * 10**9)
    with pytest.raises(InputError, match="cannot hold 2,000,000,000 frame"):
        read_table(path, "train")


@pytest.mark.parametrize("kind", ["DICOM", "TIFF"])
def test_a_stack_in_a_zip_is_parsed_once_for_all_its_pages(tmp_path, monkeypatch, kind):
    values = np.uint16([WIDE * 15 + page for page in range(30)])
    (write_dicom if kind == "DICOM" else tifffile.imwrite)(tmp_path / "stack", values)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "stack", "stack")
    reader, calls = decode.STACKS[kind], []
    monkeypatch.setitem(decode.STACKS, kind, lambda file: calls.append(1) or reader(file))
    assert len(read(tmp_path / "a.zip")) == 30
    assert len(calls) <= 3


@pytest.mark.parametrize(
    ("options", "axes"),
    [({"ome": True}, "CZYX"), ({"ome": True}, "ZCYX"), ({"imagej": True}, "ZCYX")],
)
def test_the_channels_of_a_series_are_one_image(tmp_path, options, axes):
    images = np.array([COLOURS, COLOURS[::-1]])
    values = np.uint16(images.transpose(["ZYXC".index(axis) for axis in axes])) * 257
    options = options | {"photometric": "minisblack", "metadata": {"axes": axes}}
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    np.testing.assert_array_equal(read(tmp_path), images)


@pytest.mark.parametrize("options", [{"subifds": 1}, {}])
def test_a_pyramid_is_one_image_at_the_largest_size_allowed(tmp_path, monkeypatch, options):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=bool(options)) as file:
        file.write(COLOURS, tile=(16, 16), metadata={} if options else None, **options)
        file.write(COLOURS[::2, ::2], tile=(16, 16), subfiletype=len(options), metadata=None)
    np.testing.assert_array_equal(read(tmp_path), [COLOURS])
    monkeypatch.setattr(tiff, "MAX_PIXELS", 5000)
    np.testing.assert_array_equal(read(tmp_path), [COLOURS[::2, ::2]])


@pytest.mark.parametrize(
    ("gap", "tag"), [(-9999, ""), (-3.4e38, ""), (70000, "70000"), (np.nan, "nan")]
)
def test_missing_data_in_a_tiff_set_no_range(tmp_path, gap, tag):
    values = np.float32(WIDE * 3 + 500)
    values[:8, :4] = gap
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, tag)] if tag else [])
    np.testing.assert_array_equal(read(tmp_path), [RAMP])


@pytest.mark.parametrize("form", ["unassalpha", "assocalpha", "png"])
def test_sixteen_bits_with_transparency(tmp_path, form):
    alpha = np.uint16(RAMP[..., :1] // 128)
    colours = np.uint16(COLOURS) * 257 * (alpha if form == "assocalpha" else 1)
    values = np.dstack([colours, alpha * 65535])
    if form == "png":
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    else:
        tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extrasamples=[form])
    np.testing.assert_array_equal(read(tmp_path), [np.where(alpha, COLOURS, 255)])


def test_a_sound_file_in_an_unknown_compression_is_not_called_damaged(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.uint16(WIDE))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(32909)  # PixarLog
    with pytest.raises(UnreadableImageError, match="^cannot be decoded.*PIXARLOG"):
        open_picture(tmp_path / "a.tif")


@pytest.mark.skipif(not hasattr(imagecodecs, "htj2k_encode"), reason="needs a newer imagecodecs")
def test_dicom_in_high_throughput_jpeg_2000(tmp_path):
    pydicom, values = pytest.importorskip("pydicom"), np.uint16(WIDE * 16)
    scan = pydicom.dcmread(write_dicom(tmp_path / "a", values))
    frame = imagecodecs.htj2k_encode(values, reversible=True)
    scan.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
    scan.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    scan.save_as(tmp_path / "a", enforce_file_format=True)
    np.testing.assert_array_equal(read(tmp_path), [RAMP])


def test_a_sound_bitmap_that_pillow_cannot_unpack_is_not_called_damaged(tmp_path):
    content = bytearray(encoded("BMP"))
    content[30] = 4  # the compression: an embedded JPEG
    (tmp_path / "a.bmp").write_bytes(content)
    with pytest.raises(UnreadableImageError, match="^cannot be decoded"):
        open_picture(tmp_path / "a.bmp")
