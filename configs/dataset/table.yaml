# @package _global_
# Your own CSV, TSV, Parquet, Excel or JSON Lines file. See docs/data.md.
defaults:
  - override /features: columns
  - override /supervision: given
  - override /estimator: auto
  - override /model: blend
  - override /fit: open_ended
  - override /validation: folds
  - override /report: validated

dataset:
  _target_: werm.data.datasets.table.load_table
  path: null  # the training table; required
  label: null  # the label column, in which a missing value marks an unlabelled row
  task: classification  # classification, or regression for a numeric label
  weight: null  # the column of given row weights, such as a survey's design weights
  positive: null  # the label or labels that are positive; not needed for labels such as 1/0 or yes/no
  strata: null  # the column, or list of columns, that defines the strata
  target: null  # the target's margins, or its proportions of the strata or else of the classes: a file or a mapping
  target_path: null  # instead of target, a table of rows from the target population
  target_columns: null  # the columns to weight on; null uses all margins, or all features that target_path has
  bounds: null  # [low, high], the limits of a calibrated weight over its given weight
  event: null  # for censored times in label, the column that is 1 for an event and 0 for a censored row
  horizon: null  # with event, the time by which to predict the event, or at which regression truncates the times
  ignore: null  # the columns to exclude from the features
  include: null  # the columns to keep as features although they look like identifiers or row weights
  categories: null  # the numeric columns to treat as categorical
  text: null  # the columns of free text; null detects them, and [] disables detection
  group: null  # the column whose rows share a fold; null detects it, and none disables detection
  time: null  # a column of dates or numbers, for forward-in-time folds
  test_path: null  # a table of test rows
  test_labels: null  # under PU learning, whether test labels are true classes or PU labels: classes or flags
  positives_path: null  # a separate table of positives; path is then the unlabelled sample
  missing_values: null  # the strings that mark a missing value; null uses NA, N/A, null and similar markers
  case_sensitive: null  # whether values that differ only in letter case are distinct; null infers it
  encoding: null  # the text encoding, such as cp1250; null detects it
  decimal: null  # the decimal mark, point or comma; null detects it
