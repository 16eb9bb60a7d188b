"""Damaged checkpoints: each known kind by name, and seeded mutations against the real readers."""

import io
import json
import os
import pickle
import random
import re
import unittest
import warnings
from unittest import mock

import numpy as np
import safetensors
from support import SEED, Case, entry, load, safetensors_bytes

import sluice
from sluice import _checkpoint, _npy, _safetensors

ROUNDS = int(os.environ.get("SLUICE_TEST_ROUNDS", "5000"))


def npy_bytes(text, data=b"", version=b"\1\0"):
    return b"\x93NUMPY" + version + len(text).to_bytes(2, "little") + text.encode("latin-1") + data


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


class Refusals(Case):
    def assert_refused(self, path, cases):
        """The message names the file and the cause, and no array has been made."""
        for text, data in cases:
            path.write_bytes(data)
            with self.subTest(text), mock.patch("numpy.empty", side_effect=AssertionError):
                pattern = f"^{re.escape(str(path))}: .*{text}"
                self.assertRaisesRegex(sluice.CheckpointError, pattern, load, path)

    def test_safetensors(self):
        def one(*fields, data=bytes(4)):
            return safetensors_bytes({"a": entry(*fields)}, data)

        def two(first, second):
            header = {"a": entry("U8", [4], *first), "b": entry("U8", [4], *second)}
            return safetensors_bytes(header, bytes(second[1]))

        cases = (
            ("truncated", b""),
            ("truncated.*header", one("F32", [1], 0, 4)[:20]),
            ("truncated: the tensor 'a'.*past the end", one("F32", [1], 0, 4)[:-1]),
            ("past the end", one("U8", [2**50], 0, 2**50)),
            ("past the limit", (100_000_001).to_bytes(8, "little")),
            ("pickle", pickle.dumps({"weights": [1, 2, 3]})),
            ("zip archive", saved(np.zeros(1), np.savez)),
            ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\n"),
            ("not valid JSON", safetensors_bytes(b'{"a":')),
            ("not valid JSON", safetensors_bytes(b'{"\xff":1}')),
            ("not valid JSON", safetensors_bytes(b"[" * 200_000)),
            ("not valid JSON.*surrogate", safetensors_bytes({"\ud800": entry("U8", [0], 0, 0)})),
            ("not valid JSON.*NaN", safetensors_bytes(b'{"a":NaN}')),
            ("not valid JSON", safetensors_bytes("{}".encode("utf-16"))),
            ("not a JSON object", safetensors_bytes([])),
            ("'a' comes twice", safetensors_bytes(b'{"a":1,"a":2}')),
            ("strings to strings", safetensors_bytes({"__metadata__": {"a": 1}})),
            ("lacks a dtype", safetensors_bytes({"a": {}})),
            ("unknown dtype 'F24'", one("F24", [1], 0, 4)),
            ("unknown dtype", one([], [1], 0, 4)),
            ("no list of sizes", one("F32", [-1, -1], 0, 4)),
            ("no list of sizes", one("F32", [True], 0, 4)),
            ("64 dimensions", one("F32", [1] * 65, 0, 4)),
            ("overflows", one("F32", [2**40, 2**40, 0], 0, 0, data=b"")),
            ("inside a byte", one("F4", [8, 1], 0, 4)),
            ("no range", one("F32", [1], -4, 0)),
            ("make 8 bytes", one("F32", [2], 0, 4)),
            ("'a' and 'b' overlap", two((0, 4), (3, 7))),
            ("1 bytes before 'b'", two((0, 4), (5, 9))),
            ("last 1 bytes", one("F32", [1], 0, 4, data=bytes(5))),
        )
        self.assert_refused(self.path, cases)

    def test_npy(self):
        def with_shape(shape):
            return npy_bytes(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")

        good = saved(np.zeros(4))
        cases = (
            ("pickled", saved(np.array([{}], object))),
            ("pickle", pickle.dumps(np.zeros(4))),
            ("structured", saved(np.zeros(2, "i4,f4"))),
            ("unknown dtype '<U1'", saved(np.array(["a"]))),
            ("big-endian", saved(np.zeros(2, ">f4"))),
            ("truncated: the array has 31 of its 32", good[:-1]),
            ("truncated: the header", good[:40]),
            ("belong to no array", good + good),
            ("version 4.0", npy_bytes("{}", version=b"\4\0")),
            ("past the limit", npy_bytes(" " * 10_001)),
            ("no Python literal", npy_bytes("print('run')")),
            ("no Python literal", npy_bytes("-" * 9000 + "1")),
            ("just descr", npy_bytes("{}")),
            ("no list of sizes", with_shape(f"(0x{'f' * 9000},)")),
            ("truncated", with_shape((2**50,))),
        )
        self.assert_refused(self.folder / "a.npy", cases)

    def test_index(self):
        def index(**weight_map):
            return json.dumps({"weight_map": weight_map}).encode()

        sluice.save_file({"a": b"1", "b": b"2"}, self.folder / "one")
        sluice.save_file({"b": b"3", "c": b"4"}, self.folder / "two")
        cases = (
            ("leaves the checkpoint's folder", index(a=f"../{self.folder.name}/one")),
            ("leaves the checkpoint's folder", index(a="x/../../one")),
            ("leaves the checkpoint's folder", index(a=str(self.folder / "one"))),
            ("not the name of a shard", index(a=None)),
            ("not the name of a shard", index(a="one\0")),
            ("'c' is not in one", index(a="one", b="one", c="one")),
            ("does not list 'b' for two", index(a="one", b="one", c="two")),
            ("no weight_map", b"{}"),
            ("not valid JSON", index(a="one")[:-1]),
        )
        self.assert_refused(self.index, cases)
        self.index.write_bytes(index(a="one", b="one", c="three"))
        self.assertRaisesRegex(FileNotFoundError, "three", load, self.index)

    def test_a_pipe_and_a_folder_without_one_checkpoint(self):
        self.assertRaisesRegex(sluice.CheckpointError, "has no", load, self.folder)
        os.mkfifo(self.path)
        self.assertRaisesRegex(sluice.CheckpointError, "not a regular file", load, self.path)
        (self.folder / "other.safetensors").touch()
        self.assertRaisesRegex(sluice.CheckpointError, "name one of", load, self.folder)


WORDS = (
    *"0 1 2 3 4 8 12 24 -1 1.0 1e999 NaN true null True None 9223372036854775808".split(),
    *'[] {} () "" [0] [[1]] "U8" "I16" "F4" "BF16" "a" "__metadata__" "\\ud800" ".." "/"'.split(),
    *"'<i4' '>u1' '|O' '' b'' {1} ... 1j".split(),
)


def mutated(text, chance):
    """Changes whole tokens, which mostly keeps the syntax, and sometimes single bytes."""
    tokens = re.findall(r""""[^"]*"|'[^']*'|\w+|.""", text, re.S)
    for _ in range(chance.randint(1, 3)):
        values = [i for i, token in enumerate(tokens) if len(token) > 1 or token.isalnum()]
        at, anywhere = chance.choice(values), chance.randrange(len(tokens))
        kind = chance.randrange(8)
        if kind < 5:
            tokens[at] = chance.choice(WORDS if kind < 3 else [tokens[i] for i in values])
        elif kind == 5:
            del tokens[anywhere : anywhere + chance.randint(1, 4)]
        else:
            tokens.insert(anywhere, chr(chance.randrange(256)) if kind == 6 else tokens[at])
    return "".join(tokens)


def damaged(data, chance):
    kind, at = chance.randrange(12), chance.randrange(len(data))
    if kind == 0:
        return data[:at]
    if kind == 1:
        return data[: at % 12] + chance.randbytes(1) + data[at % 12 + 1 :]
    return data


class Fuzzing(Case):
    """A reader raises CheckpointError and nothing else, or it agrees with the real one."""

    def accepted(self, read_header, make_file):
        chance, count = random.Random(SEED), 0
        for _ in range(ROUNDS):
            data = damaged(make_file(chance), chance)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Python's, about escapes in a literal.
                    tensors = read_header(io.BytesIO(data), len(data))
            except sluice.CheckpointError:
                continue
            count += 1
            yield data, tensors
        self.assertGreater(count, ROUNDS // 100)

    def test_safetensors(self):
        header = {
            "__metadata__": {"k": "v"},
            "a": entry("F32", [1, 3], 0, 12),
            "b": entry("I16", [2, 2], 12, 20),
            "c": entry("U8", [0, 4], 20, 20),
            "d": entry("I32", [], 20, 24),
        }
        text = json.dumps(header)

        def make_file(chance):
            return safetensors_bytes(mutated(text, chance).encode("latin-1"), bytes(range(24)))

        for data, tensors in self.accepted(_safetensors.read_header, make_file):
            ours = {
                each.name: {
                    "dtype": each.dtype.safetensors,
                    "shape": list(each.shape),
                    "data": data[each.offset : each.offset + each.bytes],
                }
                for each in tensors
            }
            self.assertEqual(ours, dict(safetensors.deserialize(data)), data)

    def test_npy(self):
        text = "{'descr': '<i4', 'fortran_order': False, 'shape': (1, 2, 3), }  \n"

        def make_file(chance):
            return npy_bytes(mutated(text, chance), bytes(range(24)))

        for data, (ours,) in self.accepted(_npy.read_header, make_file):
            order = "F" if ours.is_column_major else "C"
            array = np.frombuffer(data[ours.offset :], ours.dtype.name)
            self.assert_same(array.reshape(ours.shape, order=order), np.load(io.BytesIO(data)))

    def test_index(self):
        text = json.dumps({"metadata": {"total_size": 2}, "weight_map": {"a": "x", "b": "y/z"}})
        chance, count = random.Random(SEED), 0
        for _ in range(ROUNDS):
            data = damaged(mutated(text, chance).encode("latin-1"), chance)
            with self.index.open("r+b" if self.index.exists() else "wb") as file:
                file.write(data)
                file.truncate()
            try:
                shards = _checkpoint.read_index(str(self.index))
            except sluice.CheckpointError:
                continue
            count += 1
            for name in shards:
                self.assertTrue((self.folder / name).resolve().is_relative_to(self.folder), data)
        self.assertGreater(count, ROUNDS // 100)


if __name__ == "__main__":
    unittest.main()
