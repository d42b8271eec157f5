"""Proving an installation by hurting it: real processes, a scratch folder and a scripted model.

`day` and `storm` inject the faults. They drive nightcrew from outside, by its command and by
Temporal, and `checkers` judges what is left without any of its code.
"""
