"""The check: what is found out about a study and its environment before anything trains.

`running` is the coordinator's side. The other modules run on a worker, since they call the user's code.
"""
