# Optuna's tree-structured Parzen estimator, for keys whose value is an interval(low, high).
_target_: werm.experiments.search.SearchConfig
trials: 20  # the number of trials for each combination of the other keys' values, apart from seed
random_trials: 8  # the number of initial trials that are sampled at random; null is all of them
batch_size: 1  # the number of trials that are proposed at once, so that several workers can train them
seed: 0  # the seed of the sampler
