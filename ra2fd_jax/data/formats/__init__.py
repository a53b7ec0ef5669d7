"""File formats: CSV, .xlsx, Parquet, Markdown, and the label and prediction files."""
