# Simulated right-censored times with known ground truth. The label is an event by the horizon.
_target_: werm.data.datasets.survival.simulate_survival
outcome: event  # event: whether it occurs by the horizon; time: min(time, horizon) / horizon
censoring: dependent  # dependent or independent: whether the censoring time depends on the features
horizon: 1.0  # the time horizon
rows: 200000  # the number of simulated rows, from which supervision.size are drawn
