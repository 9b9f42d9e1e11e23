"""How blocks and broadcasts are kept in Ray's object store."""

import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from pickle import PickleBuffer
from typing import Any, NamedTuple

import ray
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from ray.exceptions import RayError

from flowmr.core.errors import BlockLost

# An object costs the driver time and memory, and Ray keeps one of under 100 KB in the driver itself.
# So small blocks share one. A reader on another node fetches at most this much that it does not need.
_LEAST_OBJECT_BYTES = 512 << 10


class Block(NamedTuple):
    """A range of bytes in the object with this number."""

    number: int
    start: int
    end: int


def join_blocks(
    task: Generator[bytes, None, bytes],
) -> Generator[PickleBuffer, None, tuple[bytes, list[Block]]]:
    """Yields the task's blocks, joined into objects. Returns its report, and where each block is."""
    blocks: list[Block] = []
    waiting: list[bytes] = []
    objects = size = 0
    with closing(task):
        while True:
            try:
                waiting.append(next(task))
            except StopIteration as finished:
                report = finished.value
                break
            blocks.append(Block(objects, size, size := size + len(waiting[-1])))
            if size >= _LEAST_OBJECT_BYTES:
                # As a buffer, so that a reader copies only its own part out of shared memory.
                yield PickleBuffer(b"".join(waiting))
                waiting, objects, size = [], objects + 1, 0
    if waiting:
        yield PickleBuffer(b"".join(waiting))
    return report, blocks


def read_blocks(objects: Mapping[Any, Any], blocks: Sequence[Block]) -> list[bytes | BlockLost]:
    """Each block, or why it is lost. `objects` has the reference of each object that is still held."""
    wanted = list({block.number for block in blocks})
    try:
        found = dict(zip(wanted, ray.get([objects[number] for number in wanted]), strict=True))
    except (RayError, KeyError) as error:
        if len(blocks) > 1:
            return [result for block in blocks for result in read_blocks(objects, [block])]
        return [BlockLost(f"Ray no longer has it ({type(error).__name__})")]
    return [bytes(memoryview(found[number])[start:end]) for number, start, end in blocks]


def put_encrypted(data: bytes) -> tuple[Any, bytes, bytes, bytes]:
    """Gives the arguments of `get_decrypted`.

    Ray may spill any object to a disk, and a stage spec may hold credentials. The key goes with each task,
    which Ray keeps in memory. The shorter `AESGCM` would refuse more than 2 GB.
    """
    key, nonce = os.urandom(32), os.urandom(12)
    encryptor = Cipher(algorithms.AES(key), modes.GCM(nonce)).encryptor()
    reference = ray.put(encryptor.update(data) + encryptor.finalize())
    return reference, key, nonce, encryptor.tag


def get_decrypted(reference: Any, key: bytes, nonce: bytes, tag: bytes) -> bytes:
    decryptor = Cipher(algorithms.AES(key), modes.GCM(nonce, tag)).decryptor()
    return decryptor.update(ray.get(reference)) + decryptor.finalize()
