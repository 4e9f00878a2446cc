# What scorecard.py reads.
#
# A run names one or more tables in results/, and what it `needs` if they are not there. Unless it
# follows the paper's protocol, it says how it `departs`. A claim takes the first of its runs that
# has its rows.
# Its entries are pandas queries:
#   rows          the part of the table that it is about
#   ours          the rows whose `column` (auroc) is averaged
#   minus         rows to subtract; of several detectors, the best
#   with, over    rows to correlate with, over the values of a column
#   change_from   rows to subtract first, for each detector and seed
#   figure        the rows of published.csv, and figure_minus as minus
# It expects ours to be `near` the figure or a `level` (0), or `above` or `below` 0.
runs:
  headline:
    table: benchmarks/headline.csv
    rows: members == 5
    needs: headline.py
  headline-so-far:
    table: benchmarks/headline.csv
    rows: members == members.max()
    departs: "{members} members"
    needs: headline.py
  headline-cifar100:
    table: benchmarks/headline_cifar100.csv
    rows: members == 5
    needs: headline.py --run cifar100
  headline-sizes:
    table: benchmarks/headline.csv benchmarks/headline_cifar100.csv
    departs: the mean of the two CIFAR splits, which are not in the paper's figure
    needs: headline.py, on both splits
  headline-vgg16:
    table: benchmarks/headline_vgg16.csv
    rows: members == members.max()
    departs: "{members} members and {epochs} epochs, in place of 5 and 100"
    needs: "hours of training: headline.py --run vgg16 0 1"
  cifar: &cifar
    table: benchmarks/cifar10_split.csv
    rows: train_size == 25000 and (detector != "reto-pretrained" or part == "fine-tuned-as-published")
    needs: "hours of training: cifar10_split.py"
  cifar-ensemble: {<<: *cifar, departs: 3 members in place of 5}
  cifar-rivals:
    <<: *cifar
    departs: the rivals have ResNet-20, where the paper's appendix names wide ResNets
  cifar-outliers:
    <<: *cifar
    departs: a fine-tuned ResNet-20 in place of a wide ResNet, and CIFAR-100 as outliers
  cifar-small-batch: {<<: *cifar, rows: train_size == 25000 and part == "batch-of-1000"}
  cifar-discriminator:
    <<: *cifar
    departs: ResNet-20, stopped by its loss on known images, where the paper names no network
  cifar-unstopped:
    table: benchmarks/discriminator_stop.csv benchmarks/headline.csv benchmarks/cifar10_split.csv
    rows: train_size == 25000 and (epoch == 100 or members == 5 or part == "fine-tuned-as-published")
    departs: the discriminator has ResNet-20 and all 100 epochs, where the paper stops it early
    needs: "hours of training: discriminator_stop.py, headline.py and cifar10_split.py"
  table8: &table8
    table: paper-table8/07_benchmark/results.csv
    needs: "MNIST: benchmark, paper-table8.yaml"
  table8-rivals:
    <<: *table8
    departs: the rivals have the MLP, where the paper's appendix names wide ResNets
  table8-outliers:
    <<: *table8
    departs: the MLP in place of a wide ResNet, and CIFAR-100 as outliers
  fashion-accuracy:
    <<: *table8
    rows: id_data == "fashion-mnist:0,2,3,7,8"
    departs: the Fashion-MNIST split with the MLP
  toy:
    table: laptop/06_why_it_works/results.csv
    departs: trained on points in the plane, where the paper has a drawing
    needs: notebook why-it-works
  curves:
    table: laptop/02_learning_curves/results.csv
    departs: &fashion "the Fashion-MNIST split, {model}, {train_size:,} images"
    needs: notebook learning-curves
  size: {table: laptop/03_ensemble_size/results.csv, departs: *fashion, needs: notebook ensemble-size}
  ablations: {table: laptop/11_ablations/results.csv, departs: *fashion, needs: notebook ablations}
  composition:
    table: laptop/08_test_set_composition/results.csv
    departs: "frozen {model}, {train_size:,} images, a batch of {test_size}"
    needs: notebook test-set-composition
  hardness:
    table: laptop/09_task_hardness/results.csv
    departs: small networks and samples, seven settings
    needs: notebook task-hardness
  corruptions-whole:
    table: benchmarks/corruptions.csv
    rows: corruption.groupby(severity).transform('nunique') == 15
    departs: generated corruptions, published weights, and two members that fine-tune for three epochs
    needs: "hours of training: corruptions.py"
  corruptions:
    table: laptop/10_corruptions/results.csv
    departs: "generated corruptions, {model}, 12 epochs, a batch of {test_size}"
    needs: notebook corruptions
  medical:
    table: laptop/12_medical/results.csv
    departs: "brain MRI at 32 pixels, {model}"
    needs: notebook medical
  resizing:
    table: laptop/13_resize_effects/results.csv
    departs: "flowers as OOD, {model}, {train_size:,} images"
    needs: notebook resize-effects
  second-paper:
    table: benchmarks/second_paper.csv
    departs: a published ResNet-20, where the paper has ResNet-34
    needs: second_paper.py
  long-cifar10: &long
    table: benchmarks/long_training.csv
    rows: id_data == "cifar10" and epochs == 40
    departs: "{model} for {epochs} epochs, where the paper has ResNet-34 for 200"
    needs: "hours of training: long_training.py cifar10 base erase mixup"
  longest-cifar10: {<<: *long, rows: id_data == "cifar10" and epochs == 100}
  long-cifar100:
    <<: *long
    rows: id_data == "cifar100" and epochs == 40
    needs: "hours of training: long_training.py cifar100 base erase"
  variations-seeds:
    table: laptop-seeds/14_training_variations/results.csv
    departs: "{model}, 12 epochs, {train_size:,} images"
    needs: notebook training-variations, laptop-seeds.yaml
  variations:
    table: laptop/14_training_variations/results.csv
    rows: model == "quicknet"
    departs: "{model}, 12 epochs, half of the images"
    needs: notebook training-variations
  overlap:
    table: laptop/15_class_overlap/results.csv
    rows: model == "quicknet"
    departs: "model-labelled groups of CIFAR-100, {model}, 12 recipes"
    needs: notebook class-overlap
  table1: {table: paper/07_benchmark/results.csv, needs: "a GPU and SVHN: benchmark, paper.yaml"}
  table6: {table: paper-table6/07_benchmark/results.csv, needs: "a GPU: benchmark, paper-table6.yaml"}
  table7: {table: paper-table7/07_benchmark/results.csv, needs: "a GPU: benchmark, paper-table7.yaml"}
  table10: {table: paper-table10/07_benchmark/results.csv, needs: "a GPU and CIFAR-10.1: benchmark, paper-table10.yaml"}
  medical-paper: {table: paper/12_medical/results.csv, needs: "a GPU and Cao et al.'s data: medical, paper.yaml"}
  variations-paper: {table: paper/14_training_variations/results.csv, needs: "a GPU and SVHN: training-variations, paper.yaml"}

claims:
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: RETO from scratch'
  runs: [headline, headline-so-far]
  ours: detector == 'reto'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'reto'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: fine-tuned RETO'
  runs: [cifar]
  ours: detector == 'reto-pretrained'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'reto-pretrained'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: the vanilla ensemble'
  runs: [cifar-ensemble]
  ours: detector == 'ensemble'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'ensemble'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: kNN on pixels'
  runs: [cifar]
  ours: detector == 'knn'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'knn'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: outlier exposure'
  runs: [cifar-outliers]
  ours: detector == 'outlier-exposure'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'outlier-exposure'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: DPN'
  runs: [cifar-outliers]
  ours: detector == 'dpn'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'dpn'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: Mahalanobis, an oracle'
  runs: [cifar-rivals]
  ours: detector == 'mahalanobis-oracle'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'mahalanobis-oracle'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: transductive Mahalanobis'
  runs: [cifar-rivals]
  ours: detector == 'mahalanobis-transductive'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'mahalanobis-transductive'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: MCD'
  runs: [cifar-rivals]
  ours: detector == 'mcd'
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'mcd'
  expect: near
- source: Tifrea, Table 1
  claim: 'CIFAR-10 split: fine-tuned RETO leads the best rival but the discriminator, which is not in this table'
  runs: [cifar-rivals]
  ours: detector == 'reto-pretrained'
  minus: detector not in ['reto', 'reto-pretrained', 'discriminator']
  figure: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'reto-pretrained'
  figure_minus: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector not in ['reto', 'reto-pretrained']
  expect: above
- source: Tifrea, Table 1
  claim: 'CIFAR-100 split: RETO from scratch'
  runs: [headline-cifar100]
  ours: detector == 'reto'
  figure: table == 1 and id_data == 'cifar100:0-49' and ood_data == 'cifar100:50-99' and detector == 'reto'
  expect: near
- source: Tifrea, Table 1
  claim: 'The settings with SVHN or ObjectNet: RETO on the SVHN split, for one'
  runs: [table1]
  rows: id_data == 'svhn:0-4'
  ours: detector == 'reto'
  figure: table == 1 and id_data == 'svhn:0-4' and ood_data == 'svhn:5-9' and detector == 'reto'
  expect: near
- source: Tifrea, Section 4.3
  claim: RETO keeps the vanilla ensemble's accuracy
  runs: [fashion-accuracy]
  ours: detector == 'reto'
  minus: detector == 'ensemble'
  column: id_accuracy
  published: '-0.014'
  level: -0.014
  expect: near
- source: Tifrea, Table 2
  claim: 'The CIFAR-10 split is harder than noise and snow at severity 5: the gap in hardness'
  runs: [hardness]
  rows: detector == 'hardness'
  ours: ood_data == 'cifar10:5-9'
  minus: ood_data.str.endswith('@5')
  column: hardness
  published: 0.45 against 0.08
  expect: above
- source: Tifrea, Table 3
  claim: Fine-tuned RETO scores held-out images as well as the batch
  runs: [ablations]
  rows: ablation == 'held-out images'
  ours: variant == 'held out'
  minus: variant == 'in the batch'
  published: within 0.01
  tolerance: 0.01
  expect: near
- source: Tifrea, Table 4
  claim: 'CIFAR-10 split: the discriminator'
  runs: [cifar-discriminator]
  ours: detector == 'discriminator'
  figure: table == 4 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'discriminator'
  expect: near
- source: Tifrea, Table 4
  claim: On that split, the discriminator trails RETO from scratch, even without its early stop
  runs: [cifar-unstopped]
  ours: detector == 'discriminator'
  minus: detector == 'reto'
  figure: table == 4 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'discriminator'
  figure_minus: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'reto'
  expect: below
- source: Tifrea, Table 4
  claim: It also trails fine-tuned RETO
  runs: [cifar-unstopped]
  ours: detector == 'discriminator'
  minus: detector == 'reto-pretrained'
  figure: table == 4 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'discriminator'
  figure_minus: table == 1 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'reto-pretrained'
  expect: below
- source: Tifrea, Table 5
  claim: Fine-tuned RETO on CIFAR-10's corruptions, their mean at severity 2
  runs: [corruptions-whole]
  rows: severity == 2
  ours: detector == 'reto-pretrained'
  figure: table == 5 and id_data == 'cifar10' and ood_data.str.endswith('@2') and detector == 'reto-pretrained'
  expect: near
- source: Tifrea, Tables 1 and 5
  claim: Fine-tuned RETO on CIFAR-10's corruptions, their mean at severity 5
  runs: [corruptions-whole]
  rows: severity == 5
  ours: detector == 'reto-pretrained'
  figure: table == 1 and id_data == 'cifar10' and ood_data == 'cifar10+mean@5' and detector == 'reto-pretrained'
  expect: near
- source: Tifrea, Table 6
  claim: 'A batch of 1,000: fine-tuned RETO on the CIFAR-10 split'
  runs: [table6, cifar-small-batch]
  rows: id_data == 'cifar10:0-4'
  ours: detector == 'reto-pretrained'
  figure: table == 6 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'reto-pretrained'
  expect: near
- source: Tifrea, Table 7
  claim: 'VGG-16: RETO on the CIFAR-10 split'
  runs: [table7, headline-vgg16]
  rows: id_data == 'cifar10:0-4'
  ours: detector == 'reto'
  figure: table == 7 and id_data == 'cifar10:0-4' and ood_data == 'cifar10:5-9' and detector == 'reto'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: RETO from scratch'
  runs: [table8]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'reto'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'reto'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: fine-tuned RETO'
  runs: [table8]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'reto-pretrained'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'reto-pretrained'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: the vanilla ensemble'
  runs: [table8]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'ensemble'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'ensemble'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: kNN on pixels'
  runs: [table8]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'knn'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'knn'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: outlier exposure'
  runs: [table8-outliers]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'outlier-exposure'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'outlier-exposure'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: DPN'
  runs: [table8-outliers]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'dpn'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'dpn'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: Mahalanobis, an oracle'
  runs: [table8-rivals]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'mahalanobis-oracle'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'mahalanobis-oracle'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: transductive Mahalanobis'
  runs: [table8-rivals]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'mahalanobis-transductive'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'mahalanobis-transductive'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: MCD'
  runs: [table8-rivals]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'mcd'
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'mcd'
  expect: near
- source: Tifrea, Table 8
  claim: 'Fashion-MNIST split: RETO leads the best rival of the table'
  runs: [table8-rivals]
  rows: id_data == 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'reto'
  minus: not detector.str.startswith('reto')
  figure: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector == 'reto'
  figure_minus: table == 8 and id_data == 'fashion-mnist:0,2,3,7,8' and ood_data == 'fashion-mnist:1,4,5,6,9' and detector not in ['reto', 'reto-pretrained']
  expect: above
- source: Tifrea, Table 8
  claim: 'The mean of the three settings with MNIST: RETO from scratch'
  runs: [table8]
  rows: id_data != 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'reto'
  figure: table == 8 and id_data != 'fashion-mnist:0,2,3,7,8' and detector == 'reto'
  expect: near
- source: Tifrea, Table 8
  claim: 'The mean of the three settings with MNIST: fine-tuned RETO'
  runs: [table8]
  rows: id_data != 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'reto-pretrained'
  figure: table == 8 and id_data != 'fashion-mnist:0,2,3,7,8' and detector == 'reto-pretrained'
  expect: near
- source: Tifrea, Table 8
  claim: 'The mean of the three settings with MNIST: the vanilla ensemble'
  runs: [table8]
  rows: id_data != 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'ensemble'
  figure: table == 8 and id_data != 'fashion-mnist:0,2,3,7,8' and detector == 'ensemble'
  expect: near
- source: Tifrea, Table 8
  claim: 'The mean of the three settings with MNIST: kNN on pixels'
  runs: [table8]
  rows: id_data != 'fashion-mnist:0,2,3,7,8'
  ours: detector == 'knn'
  figure: table == 8 and id_data != 'fashion-mnist:0,2,3,7,8' and detector == 'knn'
  expect: near
- source: Tifrea, Table 8
  claim: 'The mean of all four settings: RETO leads the best rival of the table'
  runs: [table8-rivals]
  ours: detector == 'reto'
  minus: not detector.str.startswith('reto')
  figure: table == 8 and detector == 'reto'
  figure_minus: table == 8 and detector not in ['reto', 'reto-pretrained']
  expect: above
- source: Tifrea, Table 9
  claim: Outlier exposure, as an oracle of the corruption, at severity 5
  runs: [corruptions]
  rows: severity == 5
  ours: detector == 'outlier-exposure-oracle'
  figure: table == 9 and id_data == 'cifar10' and ood_data == 'cifar10+mean@5' and detector == 'outlier-exposure-oracle'
  expect: near
- source: Tifrea, Table 10
  claim: RETO tells CIFAR-10.1 from CIFAR-10
  runs: [table10]
  ours: detector == 'reto'
  figure: table == 10 and detector == 'reto'
  expect: near
- source: Tifrea, Figure 1
  claim: 'Harder settings have a lower AUROC: the correlation, for fine-tuned RETO'
  runs: [hardness]
  ours: detector == 'hardness'
  column: hardness
  with: detector == 'reto-pretrained'
  other_column: auroc
  over: setting
  expect: below
- source: Tifrea, Figure 2
  claim: Linear members dispute more of the unknown points than of the known
  runs: [toy]
  rows: figure == 2
  ours: detector == 'reto'
  minus: detector == 'reto'
  column: unknown_disputed
  other_column: known_disputed
  expect: above
- source: Tifrea, Figure 3
  claim: RETO leads a vanilla ensemble
  runs: [toy]
  rows: figure == 3
  ours: detector == 'reto'
  minus: detector == 'ensemble'
  expect: above
- source: Tifrea, Figure 3
  claim: Without early stopping, more known points are disputed
  runs: [toy]
  rows: figure == 3
  ours: detector == 'reto-unregularised'
  minus: detector == 'reto'
  column: known_disputed
  expect: above
- source: Tifrea, Figure 4
  claim: 'Too small a model misses the unknown points: networks less linear members'
  runs: [toy]
  rows: figure == 4
  ours: model == 'network'
  minus: model == 'linear'
  expect: above
- source: Tifrea, Figure 5
  claim: At the stopping epoch, more unknown than known images have the made-up label
  runs: [curves]
  ours: chosen
  minus: chosen
  column: test_ood
  other_column: test_id
  expect: above
- source: Tifrea, Figures 6 (left), 13
  claim: On medical images, fine-tuned RETO leads the best rival that does not see the batch
  runs: [medical]
  ours: detector == 'reto-pretrained'
  minus: detector not in ['reto-pretrained', 'discriminator']
  expect: above
- source: Tifrea, Figures 6 (left), 13
  claim: It also leads the discriminator, which sees the batch and is not in the paper's figure
  runs: [medical]
  ours: detector == 'reto-pretrained'
  minus: detector == 'discriminator'
  expect: above
- source: Tifrea, Figures 6 (right), 11
  claim: RETO's lead on the vanilla ensemble holds with half of the batch unknown
  runs: [composition]
  rows: test_size == 800 and ood_ratio == 0.5
  ours: detector == 'reto'
  minus: detector == 'ensemble'
  expect: above
- source: Tifrea, Figures 6 (right), 11
  claim: With 1% unknown, RETO falls to the vanilla ensemble
  runs: [composition]
  rows: test_size == 800 and ood_ratio == 0.01
  ours: detector == 'reto'
  minus: detector == 'ensemble'
  published: comparable
  expect: near
- source: Tifrea, Figure 10
  claim: Two members do nearly as well as five
  runs: [size]
  rows: detector == 'reto'
  ours: members == 2
  minus: members == 5
  expect: near
- source: Tifrea, Figure 10
  claim: The same on photographs, in the mean of all pairs
  runs: [headline-sizes]
  ours: members == 2
  minus: members == 5
  expect: near
- source: Tifrea, Figures 14 to 16
  claim: RETO leads on X-rays and fundus images
  runs: [medical-paper]
  ours: detector == 'reto-pretrained'
  minus: not detector.str.startswith('reto')
  expect: above
- source: Tifrea, Figure 17
  claim: Disagreement beats the entropy of the mean output
  runs: [ablations]
  rows: ablation == 'RETO, stopped early'
  ours: variant == 'disagreement'
  minus: variant == 'entropy'
  expect: above
- source: Tifrea, Figure 18
  claim: 'Early-stopped members are surer of unknown than of known images: the gap in confidence'
  runs: [ablations]
  rows: ablation == 'RETO, stopped early' and variant == 'disagreement'
  ours: detector == 'reto'
  minus: detector == 'reto'
  column: sure_of_unknown
  other_column: sure_of_known
  expect: above
- source: Tifrea, Section 3
  claim: Early stopping beats the last epoch
  runs: [ablations]
  rows: variant == 'disagreement'
  ours: ablation == 'RETO, stopped early'
  minus: ablation == 'RETO, last epoch'
  expect: above
- source: Mariani, Figure 1
  claim: 'Shrinking by the nearest pixel adds noise: the energy of high frequencies, less that of bilinear'
  runs: [resizing]
  ours: resize == 'nearest'
  minus: resize == 'bilinear'
  column: high_frequency_energy
  expect: above
- source: Mariani, Figure 2
  claim: That noise lifts Mahalanobis on Tiny ImageNet
  runs: [second-paper]
  rows: detector == 'mahalanobis'
  ours: resize == 'nearest'
  minus: resize == 'bilinear'
  expect: above
- source: Mariani, Figure 2
  claim: 'It lifts maximum softmax less: the gap between the two effects'
  runs: [second-paper]
  change_from: resize == 'bilinear'
  ours: resize == 'nearest' and detector == 'msp'
  minus: resize == 'nearest' and detector == 'mahalanobis'
  expect: below
- source: Mariani, Figure 3
  claim: 'Finding shared and unshared classes goes together: the correlation, for maximum softmax'
  runs: [overlap]
  rows: detector == 'msp'
  ours: overlap == 'joint'
  with: overlap == 'disjoint'
  over: variation
  expect: above
- source: Mariani, Figure 4
  claim: 'Accuracy and detection go together: the correlation, for maximum softmax'
  runs: [variations]
  ours: detector == 'msp'
  with: detector == 'msp'
  other_column: test_accuracy
  over: variation
  expect: above
- source: Mariani, Figure 4
  claim: The same, for Mahalanobis
  runs: [variations]
  ours: detector == 'mahalanobis'
  with: detector == 'mahalanobis'
  other_column: test_accuracy
  over: variation
  expect: above
- source: Mariani, Table 1, Figure 4
  claim: MixUp raises the accuracy
  runs: [long-cifar10]
  rows: detector == 'msp'
  ours: variation == 'mixup'
  minus: variation == 'base'
  column: id_accuracy
  expect: above
- source: Mariani, Table 1, Figure 4
  claim: MixUp harms maximum softmax, in the mean of CIFAR-100 and Tiny ImageNet as OOD
  runs: [long-cifar10]
  rows: detector == 'msp'
  ours: variation == 'mixup'
  minus: variation == 'base'
  expect: below
- source: Mariani, Table 1, Figure 4
  claim: No weight decay harms it, in the mean of CIFAR-100 and eight photographs as OOD
  runs: [variations-seeds]
  rows: detector == 'msp'
  ours: variation == 'no-weight-decay'
  minus: variation == 'base'
  expect: below
- source: Mariani, Table 1, Figure 4
  claim: The multi-step schedule harms it, in the same mean
  runs: [variations-seeds]
  rows: detector == 'msp'
  ours: variation == 'multi-step'
  minus: variation == 'base'
  expect: below
- source: Mariani, Table 2
  claim: 'Erasing helps maximum softmax: CIFAR-10 against CIFAR-100'
  runs: [longest-cifar10, long-cifar10]
  rows: detector == 'msp' and ood_data == 'cifar100'
  ours: variation == 'erase'
  minus: variation == 'base'
  figure: table == 2 and id_data == 'cifar10' and ood_data == 'cifar100' and detector == 'msp' and variant == 'erase'
  figure_minus: table == 2 and id_data == 'cifar10' and ood_data == 'cifar100' and detector == 'msp' and variant == 'base'
  expect: above
- source: Mariani, Table 2
  claim: 'Erasing helps maximum softmax: CIFAR-10 against Tiny ImageNet'
  runs: [longest-cifar10, long-cifar10]
  rows: detector == 'msp' and ood_data == 'tiny-imagenet'
  ours: variation == 'erase'
  minus: variation == 'base'
  figure: table == 2 and id_data == 'cifar10' and ood_data == 'tiny-imagenet' and detector == 'msp' and variant == 'erase'
  figure_minus: table == 2 and id_data == 'cifar10' and ood_data == 'tiny-imagenet' and detector == 'msp' and variant == 'base'
  expect: above
- source: Mariani, Table 2
  claim: 'Maximum softmax: CIFAR-10 against CIFAR-100'
  runs: [second-paper]
  rows: ood_data == 'cifar100'
  ours: detector == 'msp'
  figure: table == 2 and id_data == 'cifar10' and ood_data == 'cifar100' and detector == 'msp' and variant == 'base'
  expect: near
- source: Mariani, Table 2
  claim: 'Maximum softmax: CIFAR-10 against Tiny ImageNet'
  runs: [second-paper]
  rows: ood_data == 'tiny-imagenet' and resize == 'bilinear'
  ours: detector == 'msp'
  figure: table == 2 and id_data == 'cifar10' and ood_data == 'tiny-imagenet' and detector == 'msp' and variant == 'base'
  expect: near
- source: Mariani, Table 2
  claim: 'Mahalanobis: CIFAR-10 against CIFAR-100'
  runs: [second-paper]
  rows: ood_data == 'cifar100'
  ours: detector == 'mahalanobis'
  figure: table == 2 and id_data == 'cifar10' and ood_data == 'cifar100' and detector == 'mahalanobis' and variant == 'base'
  expect: near
- source: Mariani, Table 2
  claim: 'Mahalanobis: CIFAR-10 against Tiny ImageNet'
  runs: [second-paper]
  rows: ood_data == 'tiny-imagenet' and resize == 'bilinear'
  ours: detector == 'mahalanobis'
  figure: table == 2 and id_data == 'cifar10' and ood_data == 'tiny-imagenet' and detector == 'mahalanobis' and variant == 'base'
  expect: near
- source: Mariani, Table 2
  claim: 'Maximum softmax: CIFAR-100 against CIFAR-10 and against Tiny ImageNet, their mean'
  runs: [long-cifar100]
  ours: detector == 'msp' and variation == 'base'
  figure: table == 2 and id_data == 'cifar100' and ood_data in ['cifar10', 'tiny-imagenet'] and detector == 'msp' and variant == 'base'
  expect: near
- source: Mariani, Table 2
  claim: Mahalanobis, in the same mean
  runs: [long-cifar100]
  ours: detector == 'mahalanobis' and variation == 'base'
  figure: table == 2 and id_data == 'cifar100' and ood_data in ['cifar10', 'tiny-imagenet'] and detector == 'mahalanobis' and variant == 'base'
  expect: near
- source: Mariani, Table 2
  claim: With CIFAR-100 known, erasing harms Mahalanobis, in the same mean
  runs: [long-cifar100]
  rows: detector == 'mahalanobis'
  ours: variation == 'erase'
  minus: variation == 'base'
  figure: table == 2 and id_data == 'cifar100' and ood_data in ['cifar10', 'tiny-imagenet'] and detector == 'mahalanobis' and variant == 'erase'
  figure_minus: table == 2 and id_data == 'cifar100' and ood_data in ['cifar10', 'tiny-imagenet'] and detector == 'mahalanobis' and variant == 'base'
  expect: below
- source: Mariani, Table 2
  claim: With CIFAR-100 known, erasing harms maximum softmax, in the same mean
  runs: [long-cifar100]
  rows: detector == 'msp'
  ours: variation == 'erase'
  minus: variation == 'base'
  figure: table == 2 and id_data == 'cifar100' and ood_data in ['cifar10', 'tiny-imagenet'] and detector == 'msp' and variant == 'erase'
  figure_minus: table == 2 and id_data == 'cifar100' and ood_data in ['cifar10', 'tiny-imagenet'] and detector == 'msp' and variant == 'base'
  expect: below
- source: Mariani, Table 2
  claim: 'SVHN as the known side: erasing helps Mahalanobis against CIFAR-10, for one'
  runs: [variations-paper]
  rows: detector == 'mahalanobis' and id_data == 'svhn' and ood_data == 'cifar10'
  ours: variation == 'erase'
  minus: variation == 'base'
  figure: table == 2 and id_data == 'svhn' and ood_data == 'cifar10' and detector == 'mahalanobis' and variant == 'erase'
  figure_minus: table == 2 and id_data == 'svhn' and ood_data == 'cifar10' and detector == 'mahalanobis' and variant == 'base'
  expect: above
