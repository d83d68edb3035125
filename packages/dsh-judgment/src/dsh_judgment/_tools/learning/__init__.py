"""Everything that learns from labels: reading them, calibrating a judge, and fitting one.

What a fitted judge needs in order to answer is in `_backends.fitted`.
"""
