"""Recognize spelled-out operators. Nothing here builds a node, and a `View` lets it serve quantized graphs too.

A recognizer takes the last node of a pattern and raises `Unproved` if it is none.
"""
