"""Rolling gradient boosting in plain NumPy: recursive trees, and every split tried by masks.

It holds for up to 1,024 rows, where no rows are left out of the sample. Random draws are shared.
"""

import numpy as np
from scipy.special import softmax

from jbels.learners.kalman.trees import draws


class Forest:
    """`y` has a column for each output: one-hot classes, or quantities of unit scale."""

    def __init__(self, n_trees, max_depth, x, y, weight, classes):
        self.trees, self.max_depth = [np.zeros(y.shape[1])] * n_trees, max_depth
        self.x, self.y, self.weight, self.classes = x, y, weight[:, None], classes
        self.bias = np.zeros(y.shape[1])

    def scores(self, x):
        return self.bias + [sum(walk(tree, row) for tree in self.trees) for row in x]

    def gradients(self):
        scores = self.scores(self.x)
        p = softmax(scores, axis=1) if self.classes else scores
        return self.weight * (self.y - p), self.weight * (
            p * (1 - p) if self.classes else 1 + 0 * p
        )

    def newton_step(self, gradient, hessian, l2):
        step = gradient.sum(axis=0) / (hessian.sum(axis=0) + l2)
        return (1 - 1 / len(step)) * step.clip(-4, 4) if self.classes else step

    def replace_oldest(self, rate, l2, seed, projections):
        self.trees.pop(0)
        self.bias = self.bias + self.newton_step(*self.gradients(), 1e-3)
        gradient, hessian = self.gradients()
        unit = np.abs(gradient).sum() / len(gradient)
        projected, edges = gradient @ projections.T / unit, self.edges(seed)

        def score(rows):
            return np.sum(projected[rows].sum(axis=0) ** 2) / (
                hessian[rows].mean(axis=1).sum() + l2
            )

        def grow(rows, depth):
            best, split = 0, None
            for (column, _), edge in np.ndenumerate(edges if depth else []):
                left, right = rows & (self.x[:, column] <= edge), rows & (self.x[:, column] > edge)
                gain = score(left) + score(right) - score(rows)
                # Gains are compared by their first 12 bits, and the first split wins a tie.
                rounded = np.float32(gain).view(np.int32) >> 11
                if min(left.sum(), right.sum()) >= 5 and gain > 1e-9 and rounded > best:
                    best, split = rounded, (column, edge, left, right)
            if split is None:
                return rate * self.newton_step(gradient[rows], hessian[rows], l2)
            return *split[:2], grow(split[2], depth - 1), grow(split[3], depth - 1)

        depth = np.clip(len(self.x).bit_length() - 4, 2, self.max_depth)
        self.trees.append(grow(np.ones(len(self.x), bool), depth))

    def edges(self, seed):
        columns, order = np.arange(self.x.shape[1])[:, None], np.arange(31)
        values = self.x[np.asarray(draws.hashed(seed, columns, order[None])) % len(self.x), columns]
        return np.sort(values - order % 2 * (1e-6 * np.abs(values) + 1e-30), axis=1)


def walk(tree, row):
    while isinstance(tree, tuple):
        column, threshold, left, right = tree
        tree = right if row[column] > threshold else left
    return tree
