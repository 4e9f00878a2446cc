# Neither paper has this experiment; this is the laptop run with more seeds.
params_version: 1
profile: paper
id_data: office-amazon:backpack,bike,calculator,headphones,keyboard,laptop_computer,monitor,mouse,mug
ood_data: office-amazon:projector
camera_data: office-webcam:backpack,bike,calculator,headphones,keyboard,laptop_computer,monitor,mouse,mug
model: dinov2-small
image_size: 168
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
