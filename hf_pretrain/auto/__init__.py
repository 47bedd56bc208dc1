"""`train auto`, which is made of the methods and is not one of them.

`planning.py` has its stages, `work.py` how much each route does, `choice.py` the rule that picks a route, and
`policy.py` every constant. The routes for whole texts are in `word_route.py` and `sentence_route.py`, and those for
tags in `tag_routes.py`.
"""

NAME = "auto"
CLASSES_KEY = "classes"  # In the training log: the classes that the user named, with their descriptions.
LABELS_KEY = "labels_so_far"  # There too, also for a classifier that is trained on from one of `auto`'s.
