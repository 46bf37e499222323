"""Implicit gradients: differentiate the optimality conditions on the support, not the iterations.

On the support, `(x - z @ D) @ D.T = alpha * u`, where `u` is `z` with each group scaled to unit norm. With
`H` the objective's Hessian there and `w = pinv(H) @ grad`, the gradients are `w @ D` for `x`, `-w . u` for
`alpha`, and `outer(w, residual) - outer(z, w @ D)` for `D`.
"""

import torch
from torch import Tensor
from torch.linalg import vecdot

from .reference import group_norms

DEPENDENT = 1e-12  # eigenvalues below this share are rounding: float32 atoms differ by 1e-7, squared


def _least_norm(hessian: Tensor, right: Tensor) -> Tensor:
    """`pinv(hessian) @ right`, by Cholesky wherever the matrix is clearly regular."""
    factor, failed = torch.linalg.cholesky_ex(hessian)
    pivots = factor.diagonal(dim1=1, dim2=2) ** 2 / hessian.diagonal(dim1=1, dim2=2)
    singular = (failed > 0) | ~(pivots.amin(1) > DEPENDENT**0.5)
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    solution = torch.linalg.solve_triangular(factor.mT, half, upper=True)
    if singular.any():
        solution[singular] = torch.linalg.pinv(hessian[singular], rtol=DEPENDENT, hermitian=True) @ right[singular]
    return solution


def _solve_on_support(
    grad: Tensor, dictionary: Tensor, support: Tensor, size: int, unit: Tensor, curvature: Tensor, groups: int
) -> Tensor:
    """`pinv(H) @ grad` for signals with at most `size` atoms in use, each padded to that many."""
    used, index = support.to(torch.uint8).topk(size, sorted=False)
    atoms = dictionary[index].mul_(used[:, :, None])
    right = (grad.gather(1, index) * used).double()[:, :, None]
    if groups == 1 and size > dictionary.shape[1]:
        inverse = torch.linalg.pinv(atoms.mT @ atoms, rtol=DEPENDENT, hermitian=True)
        solution = atoms @ (inverse @ (inverse @ (atoms.mT @ right)))
    else:
        hessian = atoms @ atoms.mT
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += (1 - used) * diagonal.amax(1, keepdim=True).clamp_min(torch.finfo(torch.float32).tiny)
        if groups > 1:
            group = index // groups
            u, bend = unit.gather(1, index), curvature.gather(1, group) * used
            hessian -= (group[:, :, None] == group[:, None]) * (bend * u)[:, :, None] * u[:, None]
            diagonal += bend
        solution = _least_norm(hessian, right)
    return torch.zeros_like(grad).scatter_(1, index, (solution[:, :, 0] * used).to(grad.dtype))


def gradients(
    grad: Tensor, x: Tensor, dictionary: Tensor, alpha: Tensor, z: Tensor, positive: bool, groups: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For `x`, `dictionary` and `alpha`."""
    grad_x, grad_dictionary, grad_alpha = (tensor.new_zeros(tensor.shape) for tensor in (x, dictionary, alpha))
    if z.numel() == 0 or x.numel() == 0:
        return grad_x, grad_dictionary, grad_alpha
    (m, n), precise = dictionary.shape, dictionary.double().nan_to_num(0, 0, 0)
    elements = 2**20 if x.device.type == "cpu" else 2**25
    for rows in torch.arange(len(x), device=x.device).split(max(1, elements // max(m, n))):
        code, upstream = z[rows], grad[rows]
        broken = code.isnan().any(1)
        code = code.nan_to_num_(0) if groups == 1 else code.nan_to_num_(0).double()
        norms = group_norms(code, groups)
        support = code != 0 if positive or groups == 1 else (norms > 0).repeat_interleave(groups, 1)
        norms = norms.masked_fill_(norms == 0, 1)
        unit = (code.unflatten(1, (-1, groups)) / norms[:, :, None]).flatten(1)
        curvature = alpha[rows] / norms

        # Largest supports first, so that each batch of solves is padded little.
        w, (sizes, order) = torch.zeros_like(upstream), support.sum(1).sort(descending=True)
        counts, first = sizes.tolist(), 0
        while first < len(counts) and (size := counts[first]):
            batch = order[first : first + max(1, elements // (size * (size + n)))]
            w[batch] = _solve_on_support(
                upstream[batch], precise, support[batch], size, unit[batch], curvature[batch], groups
            )
            first += len(batch)
        # A NaN code spoils the gradients only if the loss uses it.
        w[broken & (upstream != 0).any(1)] = torch.nan

        code, image = code.to(z.dtype), w @ dictionary
        residual = x[rows].nan_to_num_(0, 0, 0) - code @ dictionary
        grad_x[rows], grad_alpha[rows, 0] = image, -vecdot(w, unit.to(z.dtype))
        grad_dictionary.addmm_(w.T, residual).addmm_(code.T, image, alpha=-1)
    return grad_x, grad_dictionary, grad_alpha
