# Tables and plots of the test error.
title: null  # the title of the report; null uses the experiment's name
notes: []  # paragraphs to show under the title
metric: test_error  # the main metric
maximise: null  # whether a higher value of the metric is better; null infers it from the name
methods: []  # keys besides estimator that distinguish methods, such as augment; each value gets a row and is never tuned
conditions: []  # keys besides those of dataset, bias and supervision that get columns, such as model
labels: {}  # display names of keys or values, such as {fit.lr: η, estimator: {mine: Ours}}
x: null  # the numeric key to plot the metric against; null uses bias.gamma, or else the first swept key
log_y: false  # use a logarithmic scale in the plot of the main metric
beside: null  # a second metric to draw in the plot of the main metric
baseline: [uniform, pn, upu]  # differences are relative to the first of these estimators that was run
columns:  # further metrics for the tables, if the runs have them
  - test_error
  - test_top5_error
  - test_worst_stratum_error
  - test_f1
  - test_loss
  - rows
  - effective_sample_size
  - largest_weight
  - uncapped_effective_sample_size
  - cap_bias
  - rademacher_average
  - excess_risk_bound
curves: null  # the columns of curves.csv to plot; null is the metric, and under PU learning also the training risk
findings: []  # claims to check against the runs
published: []  # results from other publications, with their sources
