"""Fault injection: real processes, a scratch folder and a scripted model.

`injections` and `random_faults` drive nightcrew from outside, through its command and Temporal.
`checkers` judges the result without any of its code.
"""
