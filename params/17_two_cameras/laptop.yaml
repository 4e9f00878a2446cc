# Office: a shop's pictures and a webcam, on DINOv2 features.
params_version: 1
profile: laptop
id_data: office-amazon:backpack,bike,calculator,headphones,keyboard,laptop_computer,monitor,mouse,mug
ood_data: office-amazon:projector
camera_data: office-webcam:backpack,bike,calculator,headphones,keyboard,laptop_computer,monitor,mouse,mug
model: dinov2-small
image_size: 168
seeds: [0, 1, 2]
