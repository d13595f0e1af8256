"""The type of embeddings: one unit vector, or a matrix with one in each row."""

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
