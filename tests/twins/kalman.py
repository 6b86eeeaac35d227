"""KalmanBELS for classes in plain NumPy, a row and a head at a time, as its manual page has it.

It shares the random weights and the tables of settings with the library, and nothing else. Its
scaler is the plain one, so it holds for streams without wild values.
"""

import dataclasses

import numpy as np
from scipy.special import softmax


class Filter:
    def __init__(self, memory, prior, n_outputs, diagonal=False):
        self.g, self.p0, self.diagonal = np.exp(-1 / memory), np.diag(prior), diagonal
        self.w, self.p = np.zeros((n_outputs, len(prior))), self.p0

    def move(self, a, step, gain):
        u = self.p @ a
        self.w = self.g * (self.w + np.outer(step, u))
        self.p = self.g**2 * (self.p - gain * np.outer(u, u)) + (1 - self.g**2) * self.p0
        self.p = np.diag(np.diag(self.p)) if self.diagonal else self.p


class Broad(Filter):
    def predict(self, a, known):
        return np.where(known, self.w @ a + 1 / known.sum(), 0).clip(0, 1)

    def learn(self, a, t, known):
        error = t - known / known.sum() - self.w @ a
        error = np.where(t > 0, np.maximum(error, 0), np.minimum(error, 0)) * known
        q = 1 + 1e-4 * a @ self.p0 @ a + a @ self.p @ a
        self.move(a, error / q, 1 / q)


class Logistic(Filter):
    def __init__(self, memory, prior, noise, n_inputs, n_outputs, diagonal):
        super().__init__(memory, np.full(n_inputs, prior), n_outputs, diagonal)
        self.noise = noise

    def clean(self, a, known):
        m = (1 + np.pi / 4 * a @ self.p @ a) ** -0.5
        return softmax(np.where(known, m * (self.w @ a), -np.inf)), m

    def predict(self, a, known):
        return (1 - self.noise) * self.clean(a, known)[0] + self.noise * known / known.sum()

    def learn(self, a, t, known):
        p, m = self.clean(a, known)
        likelihood = (1 - self.noise) * p @ t
        true = likelihood / (likelihood + self.noise / known.sum())
        self.move(a, true * m * (t - p), true * m**2 * (1 - p @ p) / max(known.sum() - 1, 1))


class Neighbours:
    def __init__(self, size, power, ageing):
        self.size, self.power, self.ageing, self.rows = size, power, ageing, []

    def predict(self, a, known):
        if not self.rows:
            return np.zeros(len(known))
        points, targets = map(np.array, zip(*self.rows[::-1][: self.size], strict=True))
        age = 1 + np.arange(len(points))
        distance = np.sum((points - a) ** 2, axis=1) + 1e-4 + (self.ageing * age) ** 2
        return np.average(targets, 0, distance**-self.power)

    def learn(self, a, t, known):
        self.rows.append((a, t))


class Vote:
    def __init__(self, rate, memory):
        self.rate, self.fade, self.loss = rate, np.exp(-1 / memory), 0

    def predict(self, forecasts):
        return softmax(-self.rate * self.loss + np.zeros(len(forecasts))) @ forecasts

    def learn(self, forecasts, t):
        self.loss = self.fade * self.loss + np.sum((forecasts - t[None]) ** 2, axis=1)


class Stacker(Filter):
    def predict(self, parts, known):
        inputs = 6 * np.sqrt(parts + 0.02)
        logits = inputs[-2:].mean(axis=0) + self.w[0] @ inputs
        return softmax(np.where(known, logits, -np.inf))

    def learn(self, parts, t, known):
        a = 6 * np.sqrt(parts + 0.02) @ (t - self.predict(parts, known))
        gain = 1 / (1 + a @ self.p @ a)
        self.move(a, [gain], gain)


def probabilities(state, xs, ys):
    """Test and then train a fresh state's twin on each row."""
    layer, n_classes = state.features, state.n_classes
    projection, weights, phase = map(np.array, (layer.projection, layer.weights, layer.phase))
    n_linear, n_nodes = weights.shape
    heads = []
    families, combiner = dict(state.spec.families), state.spec.combiner
    for memory, linear, low, high in map(dataclasses.astuple, families["broad"].heads):
        prior = np.r_[linear, np.resize([low] * 2 + [high] * 4, n_nodes), [linear] * n_linear]
        heads.append(("broad", Broad(memory, prior, n_classes)))
    for head in families["logistic"].full + families["logistic"].diagonal:
        diagonal = head not in families["logistic"].full
        kind, width = ("columns", xs.shape[1]) if diagonal else ("linear", n_linear)
        settings = head.memory, head.class_prior, head.label_noise
        heads.append((kind, Logistic(*settings, 1 + width, n_classes, diagonal)))
    for family in families["long_window"], families["short_window"]:
        size = min(state.config.window, family.max_rows or np.inf)
        heads += [("linear", Neighbours(size, head.power, head.ageing)) for head in family.heads]
    *votes, last = (Vote(vote.rate, vote.memory) for vote in (*combiner.votes, combiner.final_vote))
    n_inputs = len(heads) + len(votes)
    stackers = [Stacker(own.memory, np.full(n_inputs, own.prior), 1) for own in combiner.stackers]

    seen = np.zeros(n_classes, bool)
    for i, (x, y) in enumerate(zip(xs, ys, strict=True)):
        z = (x - xs[:i].mean(axis=0)) / xs[:i].std(axis=0) if i > 1 else 0 * x
        z = z.clip(-5, 5) / np.sqrt(len(z))
        linear = z[:n_linear] + z[n_linear:] @ projection
        nodes = np.sqrt(2 / n_nodes) * np.cos(linear @ weights + phase)
        a = {"broad": np.r_[0.5, nodes, linear], "linear": np.r_[0.5, linear]}
        a["columns"] = np.r_[0.5, z]

        known, t = seen | ~seen.any(), np.eye(n_classes)[y]
        predictions = np.array([head.predict(a[kind], known) for kind, head in heads])
        parts = np.vstack([predictions, *(vote.predict(predictions) for vote in votes)])
        stacked = np.array([stacker.predict(parts, known) for stacker in stackers])
        yield last.predict(stacked)

        seen[y] = True
        for kind, head in heads:
            head.learn(a[kind], t, seen)
        for vote in votes:
            vote.learn(predictions, t)
        for stacker in stackers if known[y] else ():
            stacker.learn(parts, t, known)
        last.learn(stacked, t)
