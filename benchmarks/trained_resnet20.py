"""Turn Yerlan Idelbayev's ResNet-20 for CIFAR-10 into a checkpoint of our `resnet20`.

python benchmarks/trained_resnet20.py resnet20-12fca82f.th

The file is in pretrained_models/ of github.com/akamaster/pytorch_resnet_cifar10. It was trained
for 200 epochs on all ten classes, and its author reports an accuracy of 0.9173. The conversion
needs CIFAR-10 and CIFAR-100, as second_paper.py does.
"""

import sys
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from ood_lib import load_setting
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


def projecting_shortcuts(network: nn.Module) -> dict[ResidualBlock, nn.Sequential]:
    return {
        block: block.shortcut
        for block in network.modules()
        if isinstance(block, ResidualBlock) and isinstance(block.shortcut, nn.Sequential)
    }


@torch.no_grad()
def keep_padding_in_training(network: nn.Module, inputs: torch.Tensor) -> None:
    """In training, our shortcuts standardise their maps. Give them the weights that undo that."""
    for _, normalisation in projecting_shortcuts(network).values():
        normalisation.momentum = 1  # so that it keeps the statistics of this one pass
        normalisation.train()
        network(inputs)
        normalisation.eval()
        normalisation.weight.copy_((normalisation.running_var + normalisation.eps).sqrt())
        normalisation.bias.copy_(normalisation.running_mean)


def converted(file: Path, depth: int = 20) -> Network:
    blocks = (depth - 2) // 6
    network = resnet((3, 32, 32), 10, dict.fromkeys([16, 32, 64], blocks))
    shortcuts = projecting_shortcuts(network)
    for block in shortcuts:
        block.shortcut = nn.Identity()  # so that the tensors pair off by their order
    load_outside(network, {"path": file, **NORMALISATION})
    for block, shortcut in shortcuts.items():
        make_it_pad(shortcut)
        block.shortcut = shortcut
    return network.eval()


if __name__ == "__main__":
    network = converted(Path(sys.argv[1]))
    images = load_setting("cifar10", "cifar100", train_size=2000).train_images
    keep_padding_in_training(network, torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    write_atomically(CHECKPOINT, safetensors.torch.save(network.state_dict()))
    print(f"Wrote {CHECKPOINT}")
