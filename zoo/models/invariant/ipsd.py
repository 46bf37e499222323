"""Invariant predictive sparse decomposition (Kavukcuoglu, Ranzato, Fergus and LeCun 2009)."""

from dataclasses import dataclass
from typing import ClassVar

from zoo.models.sparse.psd import PSD, PSDConfig

from .measured import METRICS, Pooled
from .pools import PoolConfig


@dataclass(frozen=True)
class IPSDConfig(PoolConfig, PSDConfig):
    pass


class IPSD(Pooled, PSD):
    """PSD whose penalty is on pools: few may be active, but any number of units within one, so like filters gather."""

    architecture = "ipsd"
    config_class: ClassVar[type] = IPSDConfig
    summary = "Invariant predictive sparse decomposition: edge filters whose pools act as complex cells."
    metrics: ClassVar[dict[str, str]] = METRICS

    def __init__(self, config: IPSDConfig) -> None:
        super().__init__(config)
        self.penalty = config.pools()
