# %% Exercise 1
def stop_by_accuracy(accuracies):
    return int(np.argmax(accuracies)) + 1


# %% Exercise 2
def stop_with_patience(losses, patience):
    losses, best = list(losses), 0
    for now, loss in enumerate(losses):
        if loss < losses[best]:
            best = now
        if now - best >= patience:
            break
    return best + 1
