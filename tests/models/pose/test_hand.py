import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

import zoo
from family_data.pose import write_frames
from zoo.core.errors import ZooError
from zoo.models.pose.hand.crops import Cube, surface_at
from zoo.models.pose.hand.depth import Camera, read_depth
from zoo.models.pose.hand.forest import PROBES, Forest, _features
from zoo.models.pose.hand.inverse import fit_hand
from zoo.models.pose.hand.kinematics import BONES, HIGHEST, LENGTHS, LOWEST, MARKS, SIZE, joints_of
from zoo.models.pose.hand.recipes import RENDERED
from zoo.models.pose.hand.render import draw_capsules, random_pose, rendered_frames

seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def frame():
    return next(rendered_frames(1, 0, "sample"))


@pytest.fixture(scope="module")
def model():
    return zoo.from_pretrained("hand-rendered")


def some_poses(seed, count):
    random = np.random.default_rng(seed)
    return np.stack([random_pose(random) for _ in range(count)])


def seen(answer):
    return np.array([[joint[axis] for axis in "xyz"] for joint in answer])


@given(seeds)
def test_bones_keep_their_lengths(seed):
    poses = some_poses(seed, 1)
    lengths = np.linalg.norm(np.diff(joints_of(poses)[0, BONES], axis=1), axis=2).reshape(5, 4)
    assert lengths[:, 1:] == pytest.approx(LENGTHS * poses[0, SIZE])


def test_a_finger_bends_towards_the_camera_when_the_palm_faces_it():
    pose = np.zeros((1, 22))
    pose[0, SIZE], pose[0, 7 + 3 * 2 + 1] = 1, np.pi / 2
    assert joints_of(pose)[0, 12] == pytest.approx([6, -90, -LENGTHS[2].sum()])


@settings(max_examples=3)
@given(seeds)
def test_inverse_kinematics_recovers_exact_points(seed):
    joints = joints_of(some_poses(seed, 4))
    assert joints_of(fit_hand(joints[:, MARKS], stiffness=0)) == pytest.approx(joints, abs=1e-3)


def test_any_points_give_a_pose_within_the_limits():
    points = np.random.default_rng(0).normal([0, 0, 500], 60, (3, 14, 3))
    points[0] = points[0, 0]
    poses = fit_hand(points, np.arange(3)[:, None] * np.ones(14))
    assert ((poses >= LOWEST) & (poses <= HIGHEST)).all()


def test_a_depth_that_is_an_occluders_does_not_pull_the_joint_forward():
    marks = joints_of(some_poses(0, 8))[:, MARKS]
    points = marks.copy()
    points[:, 2] *= 1 - 50 / points[:, 2, 2:]  # 50 mm nearer, on the same line of sight
    assert np.linalg.norm(joints_of(fit_hand(points))[:, MARKS] - marks, axis=2).max() < 3


def test_a_capsule_is_where_a_marched_ray_meets_it():
    camera, ends = Camera(20.0, np.array([9.0, 7.0])), np.array([[-60.0, 20, 300], [70, -30, 380]])
    draw_capsules(depth := np.full((15, 19), 999.0, np.float32), ends[None], np.array([35.0]), *camera)
    steps, axis = np.arange(250, 430, 0.25), ends[1] - ends[0]
    points = camera.lift(np.stack(np.meshgrid(np.arange(19), np.arange(15), steps), -1)) - ends[0]
    inside = np.linalg.norm(points - (points @ axis / (axis @ axis)).clip(0, 1)[..., None] * axis, axis=-1) <= 35
    assert inside.any(2).sum() > 30
    assert depth == pytest.approx(np.where(inside.any(2), steps[inside.argmax(2)], 999), abs=0.26)


def test_the_forest_votes_as_scikit_learns_does(frame):
    random = np.random.default_rng(0)
    pixels = np.ascontiguousarray(random.permutation(np.argwhere(frame.depth > 0))[:600, ::-1])
    offsets = random.integers(-100, 100, (PROBES, 2), np.int16)
    features = _features(frame.depth, pixels, frame.camera.focal, offsets)
    theirs = RandomForestClassifier(2, max_leaf_nodes=16, random_state=0).fit(features[:300], random.random(300) < 0.5)
    (ours := Forest(2, 16)).take(theirs, offsets)
    votes = ours.probabilities(frame.depth, pixels, frame.camera.focal)
    assert votes == pytest.approx(theirs.predict_proba(features)[:, 1], abs=1e-3)


def test_a_crop_holds_the_surface_at_the_points_own_place():
    camera, depth = Camera.of((240, 320)), np.full((240, 320), 2000, np.float32)
    depth[48:53, 8:13] = 520
    point = camera.lift(np.array([[10.0, 50, 520]]))
    cube = Cube(camera, point[0] + [40, 30, 25], 96)
    place = cube.to_crop(point)
    height = surface_at(cube.crop(depth)[None], torch.tensor(place[None, :, :2]))
    assert cube.to_space(np.c_[place[:, :2], height[0]]) == pytest.approx(point, abs=1e-3)


def test_every_form_of_a_depth_image_reads_alike(frame, tmp_path):
    np.save(tmp_path / "d.npy", np.where(frame.depth > 0, frame.depth, np.nan))
    for suffix in ("png", "tif"):
        Image.fromarray(frame.depth.astype(np.uint16)).save(tmp_path / f"d.{suffix}")
    for source in (*tmp_path.iterdir(), Image.open(tmp_path / "d.png"), torch.tensor(frame.depth)):
        assert (read_depth(source) == frame.depth).all()
    wrong = [(frame.depth / 1000, "millimetres"), (Image.new("L", (9, 9), 200), "16 or more bits"), ("x.png", "x.png")]
    for source, message in wrong:
        with pytest.raises(ZooError, match=message):
            read_depth(source)


def test_the_checkpoint_fits_a_hand_at_any_resolution_and_of_either_side(model, frame):
    joints = seen(model.predict(frame.depth))
    assert np.linalg.norm(frame.camera.lift(joints[MARKS]) - frame.marks, axis=1).mean() < 18
    assert seen(model.predict(frame.depth[:, ::-1], left=True)) * [-1, 1, 1] + [319, 0, 0] == pytest.approx(joints)
    doubled = seen(model.predict(frame.depth.repeat(2, 0).repeat(2, 1)))
    assert np.abs(doubled / [2, 2, 1] - joints).mean() < 2
    assert np.degrees(LOWEST[8]) <= model.angles(frame.depth)[1]["score"] <= np.degrees(HIGHEST[8])
    with pytest.raises(ZooError, match="found no hand"):
        model.predict(np.full((240, 320), 1500.0))


def test_a_users_frames_train_and_score_as_rendered_ones_do(tmp_path):
    write_frames(tmp_path, "train", 8)
    write_frames(tmp_path, "test", 2)
    theirs, rendered = (zoo.train(RENDERED, data, **RENDERED.tiny, steps=1) for data in (tmp_path, None))
    assert theirs.measurement.results == pytest.approx(rendered.measurement.results, rel=0.02)
    assert theirs.record.dataset is None and theirs.evaluate(tmp_path) == theirs.measurement.results
