# %% Exercise 1
no_batch = digits.test_images[:0]
ordinary = fit_reto(digits.train_images, digits.train_labels, no_batch, members=3, epochs=30)


# %% Exercise 2
# They learn the classes: images that they never saw are ranked about as well.
networks = fit_reto(digits.train_images, digits.train_labels, today, members=3, epochs=30)
tomorrows_scores = ood_score(networks, tomorrow)
