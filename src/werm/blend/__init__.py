"""The default model for tables: the network, blended with trees and linear models.

`model` and `members` apply a fitted blend, and import only NumPy.
"""
