"""Deciding what to run next. Nothing here reads or writes anything.

Every decision is a function of the trials before it, so resuming needs no other state.
"""
