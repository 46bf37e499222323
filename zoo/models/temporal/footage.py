"""Clips as training data: small grey frames on disk, the splits, and runs of frames that stay within one clip."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.core.record import Dataset
from zoo.data.clips import Clip, find_clips
from zoo.data.datasets import Source
from zoo.data.images import read_image
from zoo.data.store import Images, Store

log = logging.getLogger(__name__)

HELD_OUT = 5  # one clip in so many
LEAST_HELD_OUT = 8  # frames at the end of a clip that are enough to score on

DAVIS = Dataset(
    name="DAVIS 2016",
    hub_id="",
    folder="davis",
    credit="Perazzi, Pont-Tuset, McWilliams, Van Gool, Gross and Sorkine-Hornung, 2016",
    terms="It has been published under both a BSD licence and CC BY-NC 4.0, so treat it as non-commercial.",
    license="cc-by-nc-4.0",
    sizes={"train": 1136, "test": 240},
)
COIL20 = Dataset(
    name="COIL-20",
    hub_id="",
    folder="coil20",
    credit="Nene, Nayar and Murase, 1996",
    terms="No licence is known. It was released for research.",
    license="other",
    sizes={"train": 1152, "test": 288},
)


def as_image(frame: np.ndarray) -> Image.Image:
    return Image.fromarray(frame[:, :, 0] if frame.shape[2] == 1 else frame)


def scaled(frame: np.ndarray, side: int, square: bool) -> np.ndarray:
    """A frame (H, W, C) whose shorter side is at most `side`; if `square`, its central square at just that side."""
    image = as_image(frame)
    if square:
        return read_image(image, side, frame.shape[2])
    width, height = (round(length * min(1, side / min(image.size))) for length in image.size)
    return np.atleast_3d(np.array(image.resize((width, height), Image.Resampling.BICUBIC)))


@dataclass(frozen=True)
class Footage:
    clips: Sequence[Images]

    @classmethod
    def of(cls, clips: Sequence[Clip], side: int, square: bool, least: int) -> "Footage":
        """A clip that cannot be used is named and left out, unless none is left."""
        stores: dict[tuple[int, ...], Store] = defaultdict(Store)  # a file for each shape, and not for each clip
        counts: dict[tuple[int, ...], int] = defaultdict(int)
        kept, faults = [], []
        for clip in track(clips, "reading clips", len(clips)):
            rows = []
            try:
                for frame in clip.frames(1):
                    if min((small := scaled(frame, side, square)).shape[:2]) < least:
                        raise ZooError(f"{clip.name} is {frame.shape[1]}x{frame.shape[0]}, under {least} pixels a side")
                    stores[small.shape].append(small)
                    rows.append(counts[small.shape])
                    counts[small.shape] += 1
                kept.append(Images(stores[small.shape], torch.tensor(rows), torch.zeros(len(rows)).long(), ()))
            except ZooError as error:
                faults.append(error)
        for fault in faults[not kept :]:
            log.warning("left out a clip: %s", fault)
        if faults and not kept:
            raise faults[0]
        return cls(kept)

    def __len__(self) -> int:
        return sum(map(len, self.clips))

    def checksum(self) -> int:
        return sum(number * clip.checksum() for number, clip in enumerate(self.clips, 1))

    def hold_out(self) -> tuple["Footage", "Footage"]:
        """The rest, and every fifth clip or, of fewer than five, the last fifth of each; of short ones, the last."""
        if len(self.clips) >= HELD_OUT:
            rest = [clip for number, clip in enumerate(self.clips, 1) if number % HELD_OUT]
            return Footage(rest), Footage(self.clips[HELD_OUT - 1 :: HELD_OUT])
        if len(self.clips) > 1 and max(map(len, self.clips)) // HELD_OUT < LEAST_HELD_OUT:
            return Footage(self.clips[:-1]), Footage(self.clips[-1:])
        cuts = [(clip, len(clip) - len(clip) // HELD_OUT) for clip in self.clips]
        return Footage([clip[:cut] for clip, cut in cuts]), Footage([clip[cut:] for clip, cut in cuts])

    def starts(self, span: int) -> Tensor:
        """(clip, frame) for every frame that `span` more follow in its clip."""
        starts = [(number, frame) for number, clip in enumerate(self.clips) for frame in range(len(clip) - span)]
        if not starts:
            longest = max(map(len, self.clips), default=0)
            raise ZooError(
                f"the model needs runs of {span + 1} frames, but the longest clip has {longest} once the footage is "
                "split for training and scoring: give longer clips or more of them, or train/ and test/ folders"
            )
        return torch.tensor(starts)

    def frames(self, clip: int, numbers: Tensor | slice = slice(None)) -> Tensor:
        """Float (T, H, W) in [0, 1]."""
        return self.clips[clip][numbers].read()[..., 0] / 255

    def crops(self, clips: Tensor, numbers: Tensor, size: int) -> Tensor:
        """Float (N, T, size, size): the frames `numbers` (N, T) of `clips` (N,), each run under one random window."""
        runs = []
        for clip, run, corner in zip(clips.tolist(), numbers, torch.rand(len(clips), 2).tolist(), strict=True):
            frames = self.clips[clip].store.read(self.clips[clip].rows[run])
            top, left = (int(share * (side - size + 1)) for share, side in zip(corner, frames.shape[1:], strict=False))
            runs.append(frames[:, top : top + size, left : left + size, 0])
        return torch.stack(runs) / 255


@dataclass(frozen=True)
class ClipSplits:
    train: Footage
    scored: Footage
    split: str  # the name of `scored`

    @classmethod
    def of(cls, source: Source, side: int, square: bool, least: int, score_test: bool = True) -> "ClipSplits":
        """With no test split, part of the footage is held out as one. Without `score_test`, a further part is."""

        def read(split: str) -> Footage:
            return Footage.of(find_clips(source, split), side, square, least)

        train, test = read("train"), read("test")
        if not (train or test):
            raise ZooError(f"{source} holds no video, GIF or folder of frames")
        if score_test and test:
            return cls(train, test, "test")
        if validation := read("validation"):
            return cls(train, validation, "validation")
        if not test:
            train, test = train.hold_out()
        return cls(train, test, "test") if score_test else cls(*train.hold_out(), "validation")

    def are(self, dataset: Dataset) -> bool:
        if self.split == "test":
            return {"train": len(self.train), "test": len(self.scored)} == dataset.sizes
        return len(self.train) + len(self.scored) == dataset.sizes["train"]

    def described(self, seed: int) -> str:
        return (
            f"It is one run, with seed {seed}, on {len(self.train):,} grey frames of {len(self.train.clips)} clips, "
            f"scored on {len(self.scored):,} other frames of {len(self.scored.clips)} clips (the {self.split} split)."
        )
