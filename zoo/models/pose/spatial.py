"""The spatial model: one round of belief propagation in a Markov random field over all pairs of joints.

    b(A) = Phi(A)^alpha_A  prod_v (softplus(w_Av) * relu_eps(Phi(v)) + softplus(b_Av))^rho_Av

Phi is the detector's map, * is a convolution, w_Av says where A lies from v, and b_Av lets A survive a missed v.
The exponents, which are 1 in the paper, are learned: a detector that sees the whole body has already used much of
what the messages say, and at full strength they would count it again.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .heatmaps import gaussians, log_normalised

EPSILON = 1e-6
BACKGROUND, ALPHA, RHO = 0.08, 0.95, 0.1  # at the start, beside priors of height 1


def inverse_softplus(y: Tensor) -> Tensor:
    return y + torch.log(-torch.expm1(-y))


def convolve_pairs(maps: Tensor, kernels: Tensor) -> Tensor:
    """out[n, a, v] = kernels[a, v] * maps[n, v]. An impulse gives the kernel, not its mirror image as in `conv2d`."""
    height, width, radius = *maps.shape[2:], kernels.shape[-1] // 2
    # Room for one radius is enough: what wraps round lands in the margin that is cut off.
    padded = [_fast_length(max(side + radius, 2 * radius + 1)) for side in (height, width)]
    spectrum = torch.fft.rfft2(maps.float(), padded)[:, None] * torch.fft.rfft2(kernels.float(), padded)
    return torch.fft.irfft2(spectrum, padded)[..., radius : radius + height, radius : radius + width]


def _fast_length(least: int) -> int:
    return -(-least // 8) * 8


class SpatialModel(nn.Module):
    def __init__(self, joints: int, radius: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(joints, joints, 2 * radius + 1, 2 * radius + 1))
        self.bias = nn.Parameter(torch.zeros(joints, joints))
        self.alpha = nn.Parameter(torch.full((joints,), ALPHA))
        self.rho = nn.Parameter(torch.full((joints, joints), RHO))

    @property
    def priors(self) -> Tensor:
        """[a, v] is a map of where joint a lies, with joint v at its centre."""
        return F.softplus(self.weight)

    def forward(self, log_maps: Tensor) -> Tensor:
        """From the detector's log probabilities (N, J, H, W) to the beliefs'."""
        messages = convolve_pairs(log_maps.exp().clamp(min=EPSILON), self.priors.contiguous())
        messages = messages.clamp(min=0) + F.softplus(self.bias)[..., None, None]  # the FFT's rounding may dip below 0
        return log_normalised(
            self.alpha[:, None, None] * log_maps + (self.rho[..., None, None] * messages.log()).sum(2)
        )

    @torch.no_grad()
    def start_from(self, cells: Tensor) -> None:
        """Set the priors to the smoothed histograms of the displacements among joints at `cells` (N, J, 2)."""
        side = self.weight.shape[-1]
        for joint, weight in enumerate(self.weight):
            offsets = (cells[:, joint, None] - cells).nan_to_num(torch.inf)  # a missing label adds nothing
            counts = sum(gaussians(part + side // 2, side, side, 1.0).sum(0) for part in offsets.split(256))
            assert isinstance(counts, Tensor)
            weight.copy_(inverse_softplus(counts / counts.amax((1, 2), keepdim=True).clamp(min=EPSILON) + 0.01))
        self.bias.copy_(inverse_softplus(torch.tensor(BACKGROUND)))
