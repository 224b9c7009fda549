"""Lets a GPU choose its plans with its cores and cache misreported, and times what it chose.

The best plan is the fastest that any of these searches found, with one on the true figures. Run it
after `make install`, as a rule with TINY_DPCPP_NN_POLICY=intel.
"""

import argparse
import dataclasses

import torch

from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends.tuning import Tuner
from tiny_dpcpp_nn._cli.bench.libraries import OURS, build
from tiny_dpcpp_nn._cli.bench.workloads import WORKLOADS

REPORTS = [(32, 4), (20, 200), (400, 16)]  # cores, and MiB of cache
N_ROWS = 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["nerf-colour", "nerf-density", "image"])
    names, device = parser.parse_args().names, torch.device("cuda", 0)
    backend, facts = _backends.select("cuda", device), torch.cuda.get_device_properties(device)
    assert backend
    for workload in (each for each in WORKLOADS if each.name in names):
        spec, rows = build(OURS, workload, device)._spec, {}
        for n_cores, mib in [(facts.multi_processor_count, facts.L2_cache_size >> 20), *REPORTS]:
            native = _native.misreporting(backend.native, n_cores, mib << 20)
            tuner = Tuner(spec, torch.half, torch.half, dataclasses.replace(backend, native=native))
            batch, chosen = tuner.batch(N_ROWS), tuner.run()["choices"]
            by_rules, seconds = (
                tuner.time(x, batch) for x in (tuner.fused({}), tuner.fused(chosen))
            )
            rows[f"{n_cores} cores, {mib} MiB"] = by_rules, seconds, chosen
        best = min(seconds for _, seconds, _ in rows.values())
        print(f"{workload.name}: the best plan takes {1e3 * best:.3f} ms. Over that:")
        for report, (by_rules, seconds, chosen) in rows.items():
            print(f"  {report}: rules {by_rules / best:.2f}, chosen {seconds / best:.2f} {chosen}")


if __name__ == "__main__":
    main()
