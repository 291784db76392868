"""The report's plots. `curves`, `trends` and `strata` build `Chart`s, and `render` draws them."""
