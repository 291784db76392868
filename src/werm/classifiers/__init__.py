"""scikit-learn estimators with the training code and the defaults of `werm train dataset=table`."""
