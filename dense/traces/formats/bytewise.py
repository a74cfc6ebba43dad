"""What the kernels that walk through text share."""

import numpy as np
from numpy.typing import NDArray

from dense.core.compiled import borrowing_kernel

Bytes = NDArray[np.uint8]

TAB, NEWLINE, RETURN, UNIT, SPACE, QUOTE = b'\t\n\r\x1f "'


@borrowing_kernel
def ends_line(byte: int) -> bool:
    return (byte == NEWLINE) | (byte == RETURN)
