"""scikit-learn's sparse coding estimators, solved by `zoo_kernels.sparse_encode`, for arrays and tensors."""

from .coding import SparseCoder
from .learning import DictionaryLearning, MiniBatchDictionaryLearning

__all__ = ["DictionaryLearning", "MiniBatchDictionaryLearning", "SparseCoder"]
