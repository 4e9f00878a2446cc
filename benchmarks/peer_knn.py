"""Folders to kNN scores with pytorch-ood, as its docs would do it. speed.py times this.

python benchmarks/peer_knn.py TRAIN NEW
"""

import sys

import torch
from pytorch_ood.detector import KNN
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from transformers import AutoModel

steps = [
    transforms.Resize((168, 168), transforms.InterpolationMode.BICUBIC),
    transforms.ToTensor(),
    transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
]
train, new = (
    DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), batch_size=32)
    for folder in sys.argv[1:]
)
network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
network.register_forward_hook(lambda _, __, output: output.pooler_output)
with torch.no_grad():
    detector = KNN(network).fit(train)
    print(*torch.cat([detector(images) for images, _ in new]).tolist(), sep="\n")
