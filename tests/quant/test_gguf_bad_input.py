"""A file that cannot be loaded is named, with the cause, before anything is put on the device."""

import gc
import importlib.metadata
import random
import re
import struct

import gguf
import numpy as np
import pytest
import torch
from quant.writing import tiny, write

from torch_ocl import quant
from torch_ocl.quant.gguf_files import header


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return tiny("llama", num_hidden_layers=1)


@pytest.fixture
def path(model, tmp_path):
    return write(model, tmp_path / "my modèle.gguf")


def allocations():
    return torch.ocl.memory_stats()["allocation.all.allocated"]


def assert_refused(path, cause, error=ValueError):
    before = allocations()
    with pytest.raises(error, match=f"{re.escape(str(path))}: .*{cause}"):
        quant.load_gguf(path)
    assert allocations() == before


def overwrite(path, after, skip, layout, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(after) + len(after) + skip, value)
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "is empty"), (b"<!DOCTYPE html>", "not a GGUF file"), (b"GGUF\0\0\0\3", "big-endian"), (b"GGUF\3", "cut")],
)
def test_other_files(data, cause, tmp_path):
    (tmp_path / "model.gguf").write_bytes(data)
    assert_refused(tmp_path / "model.gguf", cause)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="model.gguf"):
        quant.load_gguf(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("after", "skip", "layout", "value", "cause"),
    [
        (b"GGUF", 0, "<I", 9, "version of GGUF is 9"),
        (b"GGUF", 4, "<Q", 1 << 60, "claims [0-9,]+ tensors"),
        (b"GGUF", 12, "<Q", 1 << 40, "claims [0-9,]+ metadata keys"),
        (b"general.architecture", 12, "5s", b"mamba", "architecture is 'mamba', not llama"),
        (b"ggml.tokens", 8, "<Q", 1 << 33, "claims [0-9,]+ items in 'tokenizer.ggml.tokens'"),
        (b"ggml.token_type", 8, "<Q", 1 << 62, "claims [0-9,]+ items"),
        (b"ggml.model", 12, "4s", b"rwkv", "tokenizer is damaged or unknown"),
        (b"eos_token_id", 4, "<I", 5000, "outside its 272 tokens"),
        (b"block_count", 4, "<I", 1 << 31, "lacks the matrix 'blk.2147483647"),
        (b"head_count", 4, "<I", 0, "gives no llama.attention.head_count"),
        (b"head_count_kv", 4, "<I", 3, "do not fit its tensors"),
        (b"feed_forward_length", 4, "<I", 1 << 30, "'blk.0.ffn_gate.weight' has the shape"),
        (b"rms_epsilon", 4, "<f", float("nan"), "epsilon cannot be nan"),
        (b"rope.dimension_count", 4, "<I", 8, "rotates 8 of"),
        (b"blk.0.ffn_u", 0, "1s", b"x", "lacks the tensor 'blk.0.ffn_up.weight'"),
        (b"token_embd.weight", 12, "<Q", 1 << 50, "claims [0-9,]+ bytes"),
        (b"token_embd.weight", 20, "<I", 77, "unknown block type 77"),
        (b"token_embd.weight", 20, "<I", 2, "does not follow"),
        (b"attn_k.weight", 24, "<Q", 0, "does not follow"),
    ],
)
def test_a_damaged_field(path, after, skip, layout, value, cause):
    overwrite(path, after, skip, layout, value)
    assert_refused(path, cause)


def test_a_block_type_without_a_kernel(model, tmp_path):
    def change(writer):
        del writer.tensors[0]["output.weight"]
        writer.add_tensor("output.weight", np.zeros((272, 66), np.uint8), raw_dtype=gguf.GGMLQuantizationType.IQ2_XXS)

    assert_refused(write(model, tmp_path / "a.gguf", change=change), "'output.weight' has the block type IQ2_XXS")


def test_a_tensor_that_the_model_would_ignore(model, tmp_path):
    path = write(model, tmp_path / "a.gguf", change=lambda writer: writer.add_tensor("blk.0.new", np.ones(4, "f")))
    assert_refused(path, "no place for its tensor 'blk.0.new'")


def test_split_files(model, tmp_path):
    first = write(model, tmp_path / "a.gguf", split_max_tensors=4)
    second, third = (tmp_path / f"a-0000{number}-of-00003.gguf" for number in (2, 3))
    third.write_bytes(second.read_bytes())
    with pytest.raises(ValueError, match=f"{third.name}: .*not call it part 3 of 3"):
        quant.load_gguf(first)
    second.unlink()
    assert_refused(first, f"part 2 of 3, {second.name}, is missing")
    assert_refused(first.rename(tmp_path / "a.gguf"), "one of 3 parts")


def test_a_model_too_large_says_what_it_needs(path):
    gc.collect()
    torch.ocl.empty_cache()
    floats = 3 * 64 * 2
    needed = sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) == 2) + floats
    torch.ocl.set_per_process_memory_fraction((torch.ocl.memory_allocated() + 20500) / torch.ocl.mem_get_info()[1])
    try:
        assert_refused(path, f"need {needed / 1000:.1f}kB, and ocl has 20.5kB free", torch.OutOfMemoryError)
        room = torch.ocl.memory_allocated() + needed + 100  # too little for the allocator's rounding
        torch.ocl.set_per_process_memory_fraction(room / torch.ocl.mem_get_info()[1])
        with pytest.raises(torch.OutOfMemoryError, match=f"need {needed / 1000:.1f}kB, and ocl ran out"):
            quant.load_gguf(path)
    finally:
        torch.ocl.set_per_process_memory_fraction(1.0)


def test_the_header_reads_as_in_the_gguf_package(path):
    ours, theirs = header.read(path), gguf.GGUFReader(path)
    assert ours.metadata == {key: field.contents() for key, field in theirs.fields.items() if key[:5] != "GGUF."}
    assert {name: tensor.data.tobytes() for name, tensor in ours.tensors.items()} == {
        tensor.name: tensor.data.tobytes() for tensor in theirs.tensors
    }


def test_a_file_cut_anywhere(path):
    data, draw = path.read_bytes(), random.Random(0)
    for length in (len(data) - 1, *draw.sample(range(4, 6000), 100), *draw.sample(range(6000, len(data)), 30)):
        path.write_bytes(data[:length])
        assert_refused(path, "cut")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
def test_random_damage_is_refused_or_leaves_the_weights_right(path, seed):
    data, draw = path.read_bytes(), random.Random(seed)
    expected = quant.load_gguf(path, progress=False)[0].state_dict()
    table = data.index(b"token_embd"), gguf.GGUFReader(path).data_offset
    refused = 0
    for _ in range(100):
        damaged = bytearray(data)
        start = draw.randrange(*draw.choice([(0, data.index(b"ggml.tokens")), table, (0, table[1])]))
        noise = draw.choice([bytes([data[start] ^ 1 << draw.randrange(8)]), draw.randbytes(4), b"\xff" * 8, bytes(8)])
        damaged[start : start + len(noise)] = noise[: table[1] - start].ljust(len(noise), b"\0")
        path.write_bytes(damaged[: table[1]] + data[table[1] :])
        before = allocations()
        try:
            weights = quant.load_gguf(path, progress=False)[0].state_dict()
        except ValueError as error:
            assert str(path) in str(error) and len(str(error)) < 1000 and allocations() == before
            refused += 1
        else:
            assert weights.keys() == expected.keys()
            assert all(torch.equal(weights[name].cpu(), expected[name].cpu()) for name in weights)
    assert refused > 50


def test_a_transformers_with_wrong_tokenizers_is_refused(monkeypatch, tmp_path):
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "5.18.0" if name == "transformers" else version(name)
    )
    with pytest.raises(ImportError, match=r"transformers>=5\.27"):
        quant.load_gguf(tmp_path / "model.gguf")
