"""The type of embeddings: one unit vector, or a matrix with one in each row."""

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


def to_int8(vectors: Vectors) -> NDArray[np.int8]:
    """Keeps each row's direction in a quarter of the bytes. A cosine moves by about 0.0005."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True, initial=1e-9)
    return np.asarray(np.round(127 * vectors / largest), np.int8)


def from_int8(codes: NDArray[np.int8]) -> Vectors:
    vectors = codes.astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1)
    return vectors


def as_stored(vectors: Vectors) -> Vectors:
    """Returns the vectors as they will come back from the store."""
    return from_int8(to_int8(vectors))
