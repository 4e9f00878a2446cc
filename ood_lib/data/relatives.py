"""CIFAR-100's classes by their kinship to CIFAR-10's. The two lists are model-labelled.

The data sets share no class. A related class is a road or rail vehicle, or a four-legged mammal
that resembles a cat, dog, deer or horse. An unrelated class is neither an animal nor a vehicle.
The doubtful ones are in neither list: other animals, people, two-wheelers, rockets, and scenes
that are the usual background of a ship, an aeroplane, a car or a deer.
"""

from __future__ import annotations

_VEHICLES = "bus pickup_truck streetcar tank tractor train"
_MAMMALS = "bear camel cattle fox kangaroo leopard lion raccoon tiger wolf"
_PLANTS = (
    "apple mushroom orange pear sweet_pepper orchid poppy rose sunflower tulip "
    "maple_tree oak_tree palm_tree pine_tree willow_tree"
)
_HOUSEHOLD = (
    "bed chair couch table wardrobe bottle bowl can cup plate "
    "clock keyboard lamp telephone television"
)

RELATED_TO_CIFAR10 = sorted(f"{_VEHICLES} {_MAMMALS}".split())
UNRELATED_TO_CIFAR10 = sorted(f"{_PLANTS} {_HOUSEHOLD}".split())
CLASS_GROUPS = {"cifar100": {"related": RELATED_TO_CIFAR10, "unrelated": UNRELATED_TO_CIFAR10}}
NOTE = "the grouping of CIFAR-100's classes as related or unrelated to CIFAR-10 is model-labelled"
