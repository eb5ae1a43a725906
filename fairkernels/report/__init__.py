"""Results as terminal tables, CSV files and self-contained HTML pages."""
