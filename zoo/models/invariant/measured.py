"""What is measured and drawn of every model here."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from zoo.models.sparse.coder import Coder
from zoo.models.sparse.image_model import scoring_generator
from zoo.models.sparse.photos import Photos

from .gabor import fit_gabors
from .invariance import gratings, invariance_curves, modulation
from .layouts import Layout
from .topography import topography

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORED_PATCHES = 4096
LIVE_SHARE = 0.01  # of the mean unit's energy

METRICS = {
    "gabor": "Live filters that fit a Gabor, with R^2 over 0.6 (%)",
    "live": "Live filters (%)",
    "median_r_squared": "Median R^2 of the live filters",
    "orientation_difference": "Neighbours' difference in orientation (degrees)",
    "orientation_shuffled": "The same, with the filters shuffled",
    "order_p": "p-value of that order, by 999 shuffles",
    "octave_difference": "Neighbours' difference in frequency (octaves)",
    "octave_shuffled": "The same, shuffled",
    "position_difference": "Neighbours' difference in position (pixels)",
    "position_shuffled": "The same, shuffled",
    "phase_difference": "Neighbours' difference in phase (degrees, up to sign)",
    "phase_shuffled": "The same, shuffled",
    "pinwheels": "Pinwheels",
    "shift_pools": "Change of the pools under shifts of 1 to 8 pixels (unrelated patches: 1)",
    "shift_random_pools": "The same for random pools of these filters",
    "shift_codes": "The same for the unpooled codes",
    "rotation_pools": "Change of the pools under turns of 5 to 40 degrees",
    "rotation_random_pools": "The same for random pools",
    "rotation_codes": "The same for the unpooled codes",
    "f1_f0_pools": "F1/F0 of the pools under drifting gratings",
    "f1_f0_units": "F1/F0 of the rectified units",
    "f2_f0_pools": "F2/F0 of the pools",
    "f2_f0_random_pools": "F2/F0 of random pools",
}


class Mapped(Coder):
    """A coder whose units have places."""

    metrics: ClassVar[dict[str, str]] = METRICS

    def layout(self) -> Layout:
        raise NotImplementedError

    def responses(self, photos: Photos) -> Tensor:
        """The codes of some patches, a column for each of `filters`."""
        return self.encode(self.signals(photos, SCORED_PATCHES))

    def curves(self, photos: Photos) -> dict[str, dict[str, list[float]]]:
        """Of invariance, if the model has pools."""
        return {}

    def score(self, photos: Photos) -> dict[str, float]:
        gabors, live = fit_gabors(self.filters()), live_units(self.responses(photos))
        results = {
            "gabor": 100 * (gabors.good & live).sum().item() / live.sum().item(),
            "live": 100 * live.float().mean().item(),
            "median_r_squared": gabors.r_squared[live].median().item(),
        }
        results |= topography(gabors, gabors.good & live, self.layout())
        for motion, curves in self.curves(photos).items():
            results |= {f"{motion}_{name}": sum(curve[1:]) / len(curve[1:]) for name, curve in curves.items()}
        return results

    def draw(self, photos: Photos) -> "Figure":
        from .figures import filter_map

        return filter_map(self, photos)


class Pooled(Mapped):
    """A patch coder whose features are the norms of its `penalty`'s pools."""

    penalty: Any
    usage = 'print(model.predict("photo.jpg").shape)  # (rows, columns, pools)'

    def features(self, z: Tensor) -> Tensor:
        return self.penalty.norms(z)

    def layout(self) -> Layout:
        return self.penalty.layout()

    def compared(self, pixels: Tensor) -> dict[str, Tensor]:
        """The learned pools, pools of the same shape over shuffled units, and no pools."""
        z = self.encode(self.whiten(pixels))
        shuffled = z[:, torch.randperm(z.shape[1], generator=scoring_generator())]
        return {"pools": self.features(z), "random_pools": self.features(shuffled), "codes": z}

    def curves(self, photos: Photos) -> dict[str, dict[str, list[float]]]:
        return invariance_curves(self.compared, photos, self.config.patch_size, self.device)

    def score(self, photos: Photos) -> dict[str, float]:
        found = self.compared(gratings(self.config.patch_size).to(self.device))
        pools, random, units = (modulation(x.relu()) for x in found.values())
        return super().score(photos) | {
            "f1_f0_pools": pools[0],
            "f1_f0_units": units[0],
            "f2_f0_pools": pools[1],
            "f2_f0_random_pools": random[1],
        }


def live_units(z: Tensor) -> Tensor:
    energy = z.square().mean(0).cpu()
    return energy >= LIVE_SHARE * energy.mean()
