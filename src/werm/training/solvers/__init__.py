"""Direct solvers for linear models: `werm.solve` and `fit=solver`."""
