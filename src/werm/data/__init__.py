"""Data sets, their features, and the simulation of selection bias and weak supervision.

To add a data set, see `werm.data.dataset`. To add a labelling mechanism, see
`werm.data.supervision`, and for a selection bias `werm.data.simulation.bias`.
"""
