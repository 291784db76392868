"""Read and write users' tables: CSV, TSV, Parquet, Excel and JSON Lines."""
