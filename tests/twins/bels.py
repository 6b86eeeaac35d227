"""BELS as its paper states it: slow, obvious NumPy, with lists for the ensemble and the pool."""

import numpy as np


def with_bias(x):
    return np.hstack([x, np.full((len(x), 1), 0.1)])


def to_unit(x, low, high):
    return np.divide(x - low, high - low, out=np.zeros_like(x), where=high > low)


def soft_threshold(a, kappa):
    return np.sign(a) * np.maximum(np.abs(a) - kappa, 0)


class Scaler:
    def __init__(self, kind):
        self.kind, self.rows = kind, []

    def learn(self, x):
        self.rows.extend(x)

    def transform(self, x):
        if self.kind == "none":
            return x
        if self.kind == "row":
            mean, deviation = x.mean(axis=1, keepdims=True), x.std(axis=1, keepdims=True)
            return to_unit(x, mean, mean + deviation)
        if not self.rows:
            return np.zeros_like(x)
        mean, deviation = np.mean(self.rows, axis=0), np.std(self.rows, axis=0)
        return np.clip(to_unit(x, mean, mean + deviation), -5, 5)


class Features:
    """Algorithm 1, with the random weights given."""

    def __init__(self, config, we, wh):
        self.scaler, self.kappa = Scaler(config.scaling), config.sparsity
        self.we, self.wh = np.split(np.asarray(we), config.n_groups, axis=1), np.asarray(wh)
        groups = range(config.n_groups)
        self.t1, self.t2 = [0 for _ in groups], [0 for _ in groups]
        self.z_low, self.z_high = [np.inf for _ in groups], [-np.inf for _ in groups]
        self.mu = np.zeros(np.shape(we)).T
        self.low, self.high = np.zeros(len(self.mu)), np.zeros(len(self.mu))

    def learn(self, x):
        self.scaler.learn(x)
        x = with_bias(self.scaler.transform(x))
        mus = []
        for i, we in enumerate(self.we):
            z = x @ we
            self.z_low[i] = np.minimum(self.z_low[i], z.min(axis=0))
            self.z_high[i] = np.maximum(self.z_high[i], z.max(axis=0))
            z = 2 * to_unit(z, self.z_low[i], self.z_high[i]) - 1
            self.t1[i] = self.t1[i] + z.T @ x
            self.t2[i] = self.t2[i] + z.T @ z
            o = u = np.zeros_like(self.t1[i])
            for _ in range(2):
                w = np.linalg.solve(self.t2[i] + np.eye(len(o)), self.t1[i] + o - u)
                o = soft_threshold(w + u, self.kappa)
                u = u + w - o
            mus.append(o)
        self.mu = np.vstack(mus)
        mapped = x @ self.mu.T
        self.low = np.minimum(self.low, mapped.min(axis=0))
        self.high = np.maximum(self.high, mapped.max(axis=0))

    def transform(self, x):
        mapped = to_unit(with_bias(self.scaler.transform(x)) @ self.mu.T, self.low, self.high)
        return np.hstack([mapped, np.tanh(0.8 * with_bias(mapped) @ self.wh)])


class Head:
    """Algorithm 2."""

    def __init__(self, ridge):
        self.ridge, self.gram, self.cross, self.weights = ridge, 0, 0, None
        self.age, self.votes = 0, []

    def learn(self, a, targets):
        self.gram = self.gram + a.T @ a
        self.cross = self.cross + a.T @ targets
        self.weights = np.linalg.solve(self.ridge * np.eye(a.shape[1]) + self.gram, self.cross)

    def recent_accuracy(self):
        """`votes` has the hits and the rows of each chunk that it voted on, oldest first."""
        if not self.votes:
            return 0
        hits, rows = np.transpose(self.votes)
        fading = np.exp(-(rows.sum() - np.cumsum(rows)) / 100)
        return fading @ hits / (fading @ rows)


class TwinBELS:
    """Algorithm 3."""

    def __init__(self, config, state):
        self.config, self.n_classes = config, state.n_classes
        self.features = Features(config, state.features.projection, state.features.enhancement)
        self.ensemble, self.pool, self.marked, self.qualified = [], [], [], []
        self.seen, self.hits, self.tries = set(), 0, 0
        self.events = {"dropped": 0, "retired": 0, "returned": 0, "overflowed": 0}
        self.revise()

    def revise(self):
        config = self.config
        if len(self.ensemble) < config.max_heads:
            self.ensemble.append(Head(config.ridge))
        most_marked = len(self.marked) > len(self.ensemble) / 2
        if len(self.ensemble) < config.max_heads and not most_marked:
            return
        for head in self.marked[:-1]:
            if head is not self.ensemble[0]:
                self.ensemble.remove(head)
                self.events["retired" if most_marked else "dropped"] += 1
                if most_marked:
                    self.pool.append(head)
        while len(self.pool) > config.max_pool:
            self.pool.pop(0)
            self.events["overflowed"] += 1
        for head in self.qualified:
            if head in self.pool and len(self.ensemble) < config.max_heads:
                self.pool.remove(head)
                self.ensemble.append(head)
                self.events["returned"] += 1

    def choices(self, head, a):
        classes = np.array(sorted(self.seen))
        return classes[(a @ head.weights)[:, classes].argmax(axis=1)]

    def vote(self, voters, a):
        votes = sum(np.eye(self.n_classes)[self.choices(head, a)] for head in voters)
        scores = sum(a @ head.weights for head in voters)
        leads = votes == votes.max(axis=1, keepdims=True)
        return np.where(leads, scores, -np.inf).argmax(axis=1)

    def step(self, x, y):
        a = self.features.transform(x)
        voters = [head for head in self.ensemble if head.weights is not None]
        prediction = self.vote(voters, a) if voters else np.zeros(len(x), int)

        delta = 0.5 if self.config.chunk_size == 2 else self.hits / max(self.tries, 1)
        accuracy = {head: np.mean(self.choices(head, a) == y) for head in voters + self.pool}
        self.marked = [head for head in voters if accuracy[head] < delta]
        self.qualified = [h for h in self.pool if accuracy[h] > self.config.pool_threshold]
        for head in voters:
            head.votes.append((accuracy[head] * len(y), len(y)))
        for head in self.ensemble + self.pool:
            head.age += 1
        if voters:
            self.hits += np.sum(prediction == y)
            self.tries += len(y)

        self.features.learn(x)
        a = self.features.transform(x)
        for head in self.ensemble:
            head.learn(a, np.eye(self.n_classes)[y])
        self.seen.update(y)
        self.revise()
        return prediction
