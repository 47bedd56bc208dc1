"""`train auto`, which is made of the methods and is not one of them.

`planning.py` has its stages, `work.py` how much each route does, `choice.py` the rule that picks a route, and
`policy.py` every constant. The routes for whole texts are in `word_route.py` and `sentence_route.py`, and those for
tags in `tag_routes.py`.
"""

NAME = "auto"
