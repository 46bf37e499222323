"""Finding the person in a photo that is not cropped: try windows at several scales, and let the best ones settle."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo.data.images import to_pixels
from zoo_kernels import cpu_loops

from .network import Estimate, PoseNetwork
from .people import framed
from .windows import COVER, cut, to_picture, windows

FILL = 0.8  # of a window that its joints are to span: under LSP's 0.83, so that one that cuts a person off grows
SCALES = (1.0, 0.7, 0.5, 0.35, 0.25)  # windows' sides, as shares of the photo's longer one
SPACING = 0.3  # between windows, as a share of their side
SMALL_PENALTY = 0.15  # on the mean score, for each e-fold below the shorter side: some small windows are fooled
RIM = 0.44  # of a window's side, from its centre
KEPT = (6, 3, 2)  # windows that go on to each round of settling
CHUNK = 16


class Scene:
    """A photo in a square, and that square halved again and again, so that no window is sampled too sparsely."""

    def __init__(self, picture: np.ndarray, net: PoseNetwork) -> None:
        self.net, self.size, weight = net, net.config.size, next(net.parameters())
        self.side = 8 * self.size
        square, frame = framed(picture, self.side)
        self.frame, self.extent = frame.to(weight.device), torch.tensor(picture.shape[1::-1]) / frame.diagonal()
        halves = (np.array(Image.fromarray(square).reduce(2**level)) for level in range(4))
        self.levels = [to_pixels(torch.from_numpy(half)[None].to(weight.device)).to(weight.dtype) for half in halves]

    def views(self, centres: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """The pixels of upright windows, and the windows."""
        steps = torch.stack([sides / self.size, torch.zeros_like(sides)], 1)
        pixels = []
        for centre, step, side in zip(centres, steps, sides.tolist(), strict=True):
            level = min(max(math.floor(math.log2(side / self.size) + 0.25), 0), len(self.levels) - 1)
            window = windows((centre + 0.5) / 2**level - 0.5, step / 2**level, self.size)
            pixels.append(cut(self.levels[level], window[None, None], self.size)[0])
        return torch.cat(pixels), windows(centres, steps, self.size)

    def look(self, centres: Tensor, sides: Tensor, *, closely: bool) -> Estimate:
        """The pose in each window, with its joints in the square's pixels."""
        pixels, window = self.views(centres, sides)
        with cpu_loops(len(pixels) > CHUNK):
            parts = [self.net(chunk, mirror=closely, refine=closely) for chunk in pixels.split(CHUNK)]
        found = Estimate(*map(torch.cat, zip(*parts, strict=True)))
        return found._replace(joints=to_picture(found.joints, window))

    def sureness(self, found: Estimate, centres: Tensor, sides: Tensor) -> Tensor:
        """A window's mean score. A joint at its rim counts half: heat piles up there when the joint lies beyond."""
        at_rim = (found.joints - centres[:, None]).abs().amax(2) > RIM * sides[:, None]
        shares = (sides / self.extent.min()).clamp(max=COVER)
        return (found.scores / (1 + at_rim)).mean(1) + SMALL_PENALTY * shares.log()

    def grid(self, scales: tuple[float, ...]) -> tuple[Tensor, Tensor]:
        """The centres and sides of windows that cover the photo, from the whole of it down."""
        rows = []
        for side in (scale * self.side for scale in scales):
            rooms = (self.extent - side).clamp(min=0).tolist()
            counts = [math.ceil(room / (SPACING * side) - 1e-3) + 1 for room in rooms]
            xs, ys = (np.linspace(-room / 2, room / 2, count) for room, count in zip(rooms, counts, strict=True))
            rows += [(x + (self.side - 1) / 2, y + (self.side - 1) / 2, side) for y in ys for x in xs]
        table = self.frame.new_tensor(rows)
        return table[:, :2], table[:, 2]


def find_person(picture: np.ndarray, net: PoseNetwork, search: bool = True) -> tuple[Estimate, Tensor]:
    """The surest pose in the picture's own pixels, and the view in which it was found."""
    scene = Scene(picture, net)
    centres, sides = whole = (
        torch.full_like(scene.frame[:1, :2], (scene.side - 1) / 2),
        scene.frame.new_tensor([COVER * scene.side]),
    )
    if search:
        centres, sides = scene.grid(SCALES)
        for turn, kept in enumerate(KEPT):
            found = scene.look(centres, sides, closely=turn > 0)
            best = scene.sureness(found, centres, sides).topk(min(kept, len(sides))).indices
            low, high = found.joints[best].aminmax(dim=1)
            fitted = ((high - low).amax(1) / FILL).clamp(0.7 * sides[best], 1.5 * sides[best])
            stays = best[: int(turn > 0)]  # a move may be for the worse
            centres, sides = torch.cat([centres[stays], (low + high) / 2]), torch.cat([sides[stays], fitted])
        centres, sides = torch.cat([whole[0], centres]), torch.cat([whole[1], sides])
    found = scene.look(centres, sides, closely=True)
    best = scene.sureness(found, centres, sides).argmax()
    pixels = scene.views(centres[best, None], sides[best, None])[0]
    found = Estimate(*(part[best] for part in found))
    return found._replace(joints=to_picture(found.joints, scene.frame)), pixels[0]
