"""The hot ops of energy-zoo: Triton kernels on a GPU, PyTorch or Numba elsewhere."""

from ._dispatch import cpu_loops
from ._operator import Operator
from ._products import wide_products
from .batch_norm_relu import batch_norm_pool_relu, batch_norm_relu
from .conv3x3 import conv3x3
from .conv_lista import conv_lista
from .group_l2_pool import group_l2_pool
from .lista import lista
from .memory import memory_hops, memory_read
from .phase_pool import phase_pool, phase_unpool
from .sparse_encode import sparse_encode

__all__ = [
    "Operator",
    "batch_norm_pool_relu",
    "batch_norm_relu",
    "conv3x3",
    "conv_lista",
    "cpu_loops",
    "group_l2_pool",
    "lista",
    "memory_hops",
    "memory_read",
    "phase_pool",
    "phase_unpool",
    "sparse_encode",
    "wide_products",
]
