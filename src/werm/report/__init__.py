"""Tables, plots and the HTML page, built from stored runs.

`build` is the entry point. `aggregation` groups the runs, `comparison`, `findings`, `tables`,
`summary` and `plots` compute the content, and `page` and `console` lay it out.
"""
