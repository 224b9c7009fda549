"""When and how far training corrects its views' poses and exposures.

A capture is tested a few times. Its poses or gains change only once they explain a clear share of
the error, and are then corrected often, while the model follows.
"""

import dataclasses

from . import _alignment as alignment
from ._defaults import CaptureOptions
from ._model import Model
from ._placement import MIN_EXPOSURE_SPREAD, Placement
from ._scene import Views

TEST_STEPS = (128, 256, 512, 1024)
PERIOD, LAST_STEP = 32, 1536
GAINS_SETTLED, SETTLED_PERIOD = 256, 128  # Gains alone soon need correcting less often.
MIN_MOTIONS_SHARE, MIN_GAINS_SHARE = 0.03, 0.02
MIN_SHIFT = 0.3  # pixels
MIN_SPREAD = 0.03  # of the gains at the first test. It falls as the model's own errors do.
REACH = 1 / 400  # of a picture's side, over which its slopes are taken


def refine(
    model: Model, views: Views, options: CaptureOptions, step: int, seed: int
) -> Placement | None:
    """The corrected placement, if this step changes it."""
    placement, is_test = model.placement, step in TEST_STEPS
    is_settled = step > GAINS_SETTLED and "poses" not in placement.refined
    if step % (SETTLED_PERIOD if is_settled else PERIOD) or not TEST_STEPS[0] <= step <= LAST_STEP:
        return None
    with_poses = options.refine_poses and (is_test or "poses" in placement.refined)
    with_gains = options.refine_exposure and (is_test or "exposures" in placement.refined)
    n_views = len(views.images)
    if not (with_poses or with_gains) or n_views < 2:
        return None

    least, most = (64, 4096) if model.device.type == "cpu" else (256, 65536)
    pixels = alignment.draw_pixels(views, max(least, most // max(n_views, 16)), seed, model.device)
    gains = model.gains
    found = alignment.measure(
        model, placement.cameras, gains, pixels, REACH if with_poses else None
    )
    are_off = found.motions_share > MIN_MOTIONS_SHARE and found.shift > MIN_SHIFT
    if with_poses and ("poses" in placement.refined or are_off):
        cameras = alignment.move(placement.cameras, found.motions)
        placement = dataclasses.replace(
            placement, cameras=cameras, refined=_with(placement, "poses")
        )
    least_spread = MIN_SPREAD * max(TEST_STEPS[0] / step, 1 / 3)
    do_vary = found.gains_share > MIN_GAINS_SHARE and found.spread > least_spread
    if (noted := placement.log_exposures) is not None:
        do_vary |= float(noted.std()) > MIN_EXPOSURE_SPREAD
    if with_gains and ("exposures" in placement.refined or do_vary):
        # The field's colours end at 1, so they must stand for those of the darkest picture.
        changed = gains * (found.log_gains - found.log_gains.mean(0)).exp()
        changed *= gains.amin(0) / changed.amin(0)
        placement = dataclasses.replace(
            placement, gains=changed, refined=_with(placement, "exposures")
        )
    return None if placement is model.placement else placement


def _with(placement: Placement, name: str) -> tuple[str, ...]:
    return tuple(sorted({*placement.refined, name}))
