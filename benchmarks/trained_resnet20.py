"""Turn Yerlan Idelbayev's ResNet-20 for CIFAR-10 into a checkpoint of our `resnet20`.

python benchmarks/trained_resnet20.py resnet20-12fca82f.th

The file is in pretrained_models/ of github.com/akamaster/pytorch_resnet_cifar10. It was trained
for 200 epochs on all ten classes, and its author reports an accuracy of 0.9173.
"""

import sys
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from ood_lib.models.paper_networks import ResidualBlock, resnet
from ood_lib.models.parts import Network
from ood_lib.support.storage import write_atomically
from ood_lib.training.outside import load_outside

CHECKPOINT = Path("checkpoints/resnet20_cifar10.safetensors")
NORMALISATION = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@torch.no_grad()
def make_it_pad(shortcut: nn.Sequential) -> None:
    """His shortcuts have no weights: they put zeros on both sides of the channels."""
    projection, normalisation = shortcut
    channels = projection.in_channels
    projection.weight.zero_()
    projection.weight[channels // 2 : -channels // 2, :, 0, 0] = torch.eye(channels)
    normalisation.running_var.fill_(1 - normalisation.eps)


def converted(file: Path, depth: int = 20) -> Network:
    blocks = (depth - 2) // 6
    network = resnet((3, 32, 32), 10, dict.fromkeys([16, 32, 64], blocks))
    shortcuts = {
        block: block.shortcut
        for block in network.modules()
        if isinstance(block, ResidualBlock) and isinstance(block.shortcut, nn.Sequential)
    }
    for block in shortcuts:
        block.shortcut = nn.Identity()  # so that the tensors pair off by their order
    load_outside(network, {"path": file, **NORMALISATION})
    for block, shortcut in shortcuts.items():
        make_it_pad(shortcut)
        block.shortcut = shortcut
    return network.eval()


if __name__ == "__main__":
    weights = converted(Path(sys.argv[1])).state_dict()
    write_atomically(CHECKPOINT, safetensors.torch.save(weights))
    print(f"Wrote {CHECKPOINT}")
