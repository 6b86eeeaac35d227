"""Rolling gradient-boosted trees: a forest's oldest tree is replaced, again and again.

`heads/boosted.py` makes a family of heads of these parts. A good order in which to read:

    ring.py        a ring buffer of the latest labelled rows
    nodes.py       complete trees as arrays, and a row's way through them
    losses.py      the gradients of each task
    boosting.py    a forest, and the growing of one tree
    splits.py      histograms, and the best split of each node
    schedule.py    when trees are grown, on which rows, and with what L2 penalty
    periods.py     the whole state, and what changes in it every 32 labelled rows
    relevance.py   which columns matter
    sign_test.py   which of very many columns a tree should try
    categories.py  target statistics, for columns of many categories
"""
