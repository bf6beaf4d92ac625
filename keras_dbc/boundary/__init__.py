"""Guan and Loew's decision boundary complexity (arXiv 2009.07974), in the paper's three steps.

1. `sets.py` draws the segments between rows of different classes.
2. `search.py` finds where each segment crosses the boundary.
3. `score.py` turns the crossing points into a score.

`preparing.py` takes the first step once, and `meter.py` takes the other two in every epoch.
`brackets.py` and `loops.py` make the search fast, and `picture.py` and `plane.py` draw the boundary
for the DBC tab.
"""
