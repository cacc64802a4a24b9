"""Serialization of stage results as MessagePack, with arrays in separate buffers.

Unlike pickle, decoding runs no code, so a cache from an untrusted source is safe to read.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from omnimatte.imaging import Array, to_float, to_type

_PROBE_STRIDE_BYTES = 4093  # a prime, so that the sparse test for a nonzero byte does not follow one channel


class PackedRecord(NamedTuple):
    body: bytes  # MessagePack, in which each array is (buffer index, dtype, shape, is_float16)
    buffers: Sequence[Array]  # uint8 (byte_count,); empty for an array of zeros

    @property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(self.body)
        for buffer in self.buffers:
            digest.update(buffer.data)
        return digest.hexdigest()


def pack_record(record: Any, store_float16: bool = False) -> PackedRecord:
    """Serialize `record`. With `store_float16`, float32 arrays are rounded to float16, and unpack as float32."""
    buffers: list[Array] = []

    def encode_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        array = np.ascontiguousarray(value)
        is_float16 = store_float16 and value.dtype == np.float32
        if is_float16:
            array = to_type(array, np.float16)
        buffer = array.reshape(-1).view(np.uint8)
        is_nonzero = buffer[::_PROBE_STRIDE_BYTES].any() or buffer.max(initial=0)  # many mattes are all zero
        buffers.append(buffer if is_nonzero else buffer[:0])
        return len(buffers) - 1, array.dtype.str, array.shape, is_float16

    return PackedRecord(msgspec.msgpack.encode(record, enc_hook=encode_array), buffers)


def unpack_record(packed: PackedRecord, record_type: Any) -> tuple[Any, int]:
    """Return the record and the total bytes of its arrays. The arrays are read-only, because callers share them."""
    array_sizes = []

    def decode_array(_: type, description: Any) -> Array:
        buffer_index, dtype, shape, is_float16 = description
        if len(packed.buffers[buffer_index]):
            array = packed.buffers[buffer_index].view(dtype).reshape(shape)
            array = to_float(array) if is_float16 else array
        else:
            array = np.zeros(shape, np.float32 if is_float16 else dtype)
        array.flags.writeable = False
        array_sizes.append(array.nbytes)
        return array

    return msgspec.msgpack.decode(packed.body, type=record_type, dec_hook=decode_array), sum(array_sizes)


def hash_record(record: Any) -> str:
    return pack_record(record).digest
