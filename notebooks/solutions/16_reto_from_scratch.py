# %% Exercise 1
def ordinary_members(images, labels):
    return fit_reto(images, labels, batch=[], members=3, epochs=30)


# %% Exercise 2
def later_scores(today, tomorrow):
    # They learn the classes: images that they never saw are ranked about as well.
    networks = fit_reto(digits.train_images, digits.train_labels, batch=today, members=3, epochs=30)
    return ood_score(networks, tomorrow)
