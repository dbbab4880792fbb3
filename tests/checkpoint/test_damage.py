"""Truncated, corrupt, oversized and pickled files, and sharded checkpoints."""

import io
import json
import pickle
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import typedtensor as tt

VALUES = {"first": [1.5, 2.5, 3.5], "second": [4.5, 5.5], "third": [6.5]}


@pytest.fixture(params=[".safetensors", ".npz"])
def path(request, tmp_path):
    path = tmp_path / f"file{request.param}"
    tt.save_tensors(path, VALUES)
    return path


def complaint(path, **options):
    """The error's text, once it is seen that little was allocated on the way."""
    tracemalloc.start()
    try:
        with pytest.raises(tt.CheckpointError) as raised:
            tt.load_tensors(path, **options)
        assert tracemalloc.get_traced_memory()[1] < 5 * 10**6
    finally:
        tracemalloc.stop()
    return str(raised.value)


def with_header(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def test_a_file_cut_anywhere_is_refused_or_still_whole(path):
    whole = path.read_bytes()
    last = whole.rfind(b"typedtensor.version=") if path.suffix == ".npz" else len(whole)
    for size in range(last):  # A zip file that has lost only its comment still holds everything.
        path.write_bytes(whole[:size])
        with pytest.raises(tt.CheckpointError, match=r"truncated|empty"):
            tt.load_tensors(path)


@pytest.mark.parametrize("mask", [0x01, 0x10, 0x80])
def test_no_changed_byte_gives_a_wrong_value_or_a_foreign_error(path, mask):
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ mask]) + whole[at + 1 :])
        try:
            found = tt.load_tensors(path)
        except tt.CheckpointError:
            continue
        assert {name: x.tolist() for name, x in found.items()} == VALUES, at


def test_every_corrupt_tensor_is_named(path):
    content = path.read_bytes()
    for number in (1.5, 6.5):
        content = content.replace(np.float32(number).tobytes(), np.float32(0).tobytes())
    path.write_bytes(content)
    text = complaint(path)
    assert "2 problems" in text and "`first`" in text and "`third`" in text
    assert "`second`" not in text


def test_every_tensor_that_was_cut_off_is_named(tmp_path):
    path = tmp_path / "a.safetensors"
    tt.save_tensors(path, VALUES)
    path.write_bytes(path.read_bytes()[:-6])
    text = complaint(path)
    assert "`second` is truncated" in text and "`third` is truncated" in text
    assert "`first`" not in text


def test_a_later_format_version_is_refused(path):
    content = path.read_bytes().replace(b'version":"2', b'version":"7')
    path.write_bytes(content.replace(b"version=2", b"version=7"))
    assert "format version 7, and this typedtensor reads up to 2; upgrade" in complaint(path)


def test_the_limit(path):
    assert "24 bytes of arrays, over the limit of 23" in complaint(path, max_bytes=23)
    assert len(tt.load_tensors(path, max_bytes=24)) == 3
    with pytest.raises(tt.ConfigError, match="max_bytes"):
        tt.load_tensors(path, max_bytes=None)


def test_a_missing_file_answers_to_both_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such file") as raised:
        tt.load_tensors(tmp_path / "absent.npz")
    assert isinstance(raised.value, tt.CheckpointError)


def test_safetensors_headers_that_declare_too_much(tmp_path):
    path = tmp_path / "a.safetensors"
    header = {
        "beyond": {"dtype": "F32", "shape": [10**9], "data_offsets": [0, 4 * 10**9]},
        "lying": {"dtype": "F32", "shape": [10**9], "data_offsets": [0, 4]},
        "negative": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]},
    }
    text = complaint(with_header(path, header, bytes(4)))
    for words in ("`beyond` is truncated", "`lying` declares F32", "`negative` has a corrupt"):
        assert words in text
    path.write_bytes((2**60).to_bytes(8, "little") + b'{"a": 1}')
    assert "its header declares 1,152" in complaint(path)


def test_tensors_that_overlap(tmp_path):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    path = with_header(tmp_path / "a.safetensors", {"a": entry, "b": entry}, bytes(4))
    assert "header is corrupt" in complaint(path)


def test_an_npz_member_that_declares_too_much(tmp_path):
    head = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(head, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file:
        file.writestr("lying.npy", head.getvalue() + bytes(4))
        file.writestr("honest zip, lying directory.npy", head.getvalue())
        file.infolist()[1].file_size += 4 * 10**9
    text = complaint(tmp_path / "a.npz")
    assert "`lying` declares float32 [1000000000], which is not the 4 bytes" in text
    assert "directory` declares 4,000,000,128 bytes, more than the file can hold" in text


def test_a_small_npz_that_inflates_past_the_limit(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", zeros=np.zeros(2 * 10**7, np.uint8))
    assert "over the limit" in complaint(tmp_path / "a.npz", max_bytes=10**6)


def test_dtypes_that_typedtensor_lacks(tmp_path):
    arrays = {"complex": np.ones(1, np.complex64), "text": np.array(["a"])}
    np.savez(tmp_path / "a.npz", raw=np.ones(1, ml_dtypes.bfloat16), **arrays)
    text = complaint(tmp_path / "a.npz")
    assert "`complex` is complex64" in text and "`text` is <U1" in text and "writes bf16" in text
    entry = {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}
    assert "`w` is F8_E4M3" in complaint(with_header(tmp_path / "b", {"w": entry}, b"\0"))


class Touch:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_refused_unread_with_how_to_convert(tmp_path):
    witness = Touch(tmp_path / "unpickled")
    np.savez(tmp_path / "a.npz", fine=np.ones(1), objects=np.array([witness], object))
    assert "`objects` is an array of pickled" in complaint(tmp_path / "a.npz")
    for name in ("a.pt", "disguised.safetensors", "disguised.npz"):
        (tmp_path / name).write_bytes(pickle.dumps({"w": witness}))
        assert "safetensors.torch.save_file" in complaint(tmp_path / name)
    assert not witness.path.exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_the_advice_converts_a_pytorch_file(tmp_path, monkeypatch, zipped):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    monkeypatch.chdir(tmp_path)
    torch.save({"w": torch.ones(2)}, "a.pt", _use_new_zipfile_serialization=zipped)
    advice = complaint("a.pt").split("`")[1]
    eval(advice, {"safetensors": safetensors, "torch": torch, "path": "a.pt"})
    assert tt.load_tensors("model.safetensors")["w"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x93NUMPY\x01\x00v\x00{'descr'", "single .npy array"),
        (b"<!DOCTYPE html><html>", "neither safetensors nor npz"),
    ],
)
def test_other_files_are_recognised(tmp_path, content, words):
    (tmp_path / "a.safetensors").write_bytes(content)
    assert words in complaint(tmp_path / "a.safetensors")


@pytest.fixture
def index(tmp_path):
    """A function that writes an index beside two shards."""
    folder = tmp_path / "model"
    folder.mkdir()
    safetensors.numpy.save_file({"a": np.ones(2), "b": np.ones(1)}, folder / "one.safetensors")
    safetensors.numpy.save_file({"c": np.zeros(3)}, folder / "two.safetensors")

    def write(encoding="utf-8", **changes):
        places = {"a": "one.safetensors", "c": "two.safetensors", "b": "one.safetensors", **changes}
        path = folder / "model.safetensors.index.json"
        path.write_text(json.dumps({"metadata": {}, "weight_map": places}), encoding)
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_are_read_through_their_index_or_folder(index, encoding):
    for path in (index(encoding), index(encoding).parent):
        found = {name: x.tolist() for name, x in tt.load_tensors(path).items()}
        assert found == {"a": [1, 1], "b": [1], "c": [0, 0, 0]}


def test_shards_may_be_links_as_in_a_hubs_cache(index, tmp_path):
    shard = index().with_name("two.safetensors")
    shard.symlink_to(shard.rename(tmp_path / "blob"))
    assert len(tt.load_tensors(index())) == 3


def test_every_bad_shard_is_named(index, tmp_path):
    outside = tmp_path / "outside.safetensors"
    safetensors.numpy.save_file({"d": np.ones(1), "e": np.ones(1)}, outside)
    path = index(d="../outside.safetensors", e=str(outside), f="gone", g="one.safetensors")
    path.with_name("two.safetensors").write_bytes(b"")
    text = complaint(path)
    assert "`../outside.safetensors` is outside" in text and f"`{outside}` is outside" in text
    assert "`gone` is missing" in text and "`g` is not in shard `one.safetensors`" in text
    assert "shard `two.safetensors`" in text and "5 problems" in text


def test_the_limit_covers_all_shards_together(index):
    assert "48 bytes of arrays" in complaint(index(), max_bytes=40)


@pytest.mark.parametrize(
    ("text", "words"),
    [("{", "JSON"), ("[]", "weight_map"), ('{"weight_map": {"a": 1}}', "file names")],
)
def test_a_bad_index(tmp_path, text, words):
    (tmp_path / "index.json").write_text(text)
    assert words in complaint(tmp_path / "index.json")


def test_a_folder_of_shards_without_an_index(index):
    path = index()
    path.unlink()
    assert "one.safetensors, two.safetensors; name the file" in complaint(path.parent)
