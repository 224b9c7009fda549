"""Times a training step of nerfstudio's nerfacto on the CPU, with and without `run`'s redirect.

Put build/nerfstudio, which `make test-nerfstudio` makes, on PYTHONPATH.
Each variant has a process and one thread. They take turns, and count processor time.
"""

import argparse
import multiprocessing
import statistics
import time
from multiprocessing.connection import Connection

import torch
import torchmetrics.image.lpip

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn._compat import redirect

# The device that the program names, and whether it asks for autocast and a scaler.
VARIANTS = {
    "cpu, with no redirect": ("cpu", False),
    "cuda, redirected": ("cuda", False),
    "cuda, redirected, in mixed precision": ("cuda", True),
}


def serve_steps(pipe: Connection, device: str, is_mixed: bool, n_rays: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if device == "cuda":
        redirect.install("cpu")
    from nerfstudio.cameras.rays import RayBundle
    from nerfstudio.data.scene_box import SceneBox
    from nerfstudio.models.nerfacto import NerfactoModelConfig

    box = SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3]))
    model = NerfactoModelConfig().setup(scene_box=box, num_train_data=1).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, eps=1e-15)
    scaler = torch.amp.GradScaler(device, enabled=is_mixed)
    while pipe.recv():
        start = time.process_time()
        directions = torch.nn.functional.normalize(torch.randn(n_rays, 3)).to(device)
        ones = torch.ones(n_rays, 1, device=device)
        rays = RayBundle(-directions, directions, ones, ones.long() - 1)
        batch = {"image": directions.abs()}
        optimizer.zero_grad()
        with torch.autocast(device, enabled=is_mixed):
            outputs = model(rays)
            losses = model.get_loss_dict(outputs, batch, model.get_metrics_dict(outputs, batch))
        scaler.scale(torch.stack([*losses.values()]).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        pipe.send(time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rays", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()
    tnn.install_as_tinycudann()
    tnn.install_as_nerfacc()
    # The model would download a network for this metric.
    torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity = torch.nn.Identity

    pipes = {}
    for name, variant in VARIANTS.items():
        pipes[name], other_end = multiprocessing.Pipe()
        arguments = (other_end, *variant, args.rays)
        multiprocessing.get_context("fork").Process(target=serve_steps, args=arguments).start()
        other_end.close()
    times: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for _ in range(2 + args.steps):
        for name, pipe in pipes.items():
            pipe.send(True)
            times[name].append(pipe.recv())
    medians = {name: statistics.median(each[2:]) for name, each in times.items()}
    for name, seconds in medians.items():
        pipes[name].send(False)
        print(f"{name:<40}{seconds * 1e3:8.0f} ms {seconds / next(iter(medians.values())):6.3f}")


if __name__ == "__main__":
    main()
