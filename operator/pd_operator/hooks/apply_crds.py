"""Applies the CRDs in a directory, before `helm upgrade` changes anything else."""

import argparse
from pathlib import Path

import yaml

from pd_api import process
from pd_api.kube import API_FAILURES, Kube, resources


async def apply_crds(directory: Path) -> None:
    if not (paths := sorted(directory.glob("*.yaml"))):
        raise process.StartError(f"{directory} holds no CRD")
    async with Kube.from_service_account(process.service_account_dir()) as kube:
        for path in paths:
            try:
                # Under the name that made them, so that fields which a release drops go away.
                await kube.apply(resources.CRDS, yaml.safe_load(path.read_text()), manager="helm")
            except API_FAILURES as error:
                raise process.StartError(f"cannot apply {path.name}: {error!r}") from error
            print(f"applied {path.stem}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("pd_operator.hooks.apply_crds")
    parser.add_argument("directory", type=Path)
    process.run(apply_crds(parser.parse_args().directory))
